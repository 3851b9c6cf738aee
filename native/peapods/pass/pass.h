/* What the parts of the pass share. plugin.cpp calls them in the order of this file. */
#ifndef PEAPODS_PASS_H
#define PEAPODS_PASS_H

#include <map>
#include <set>
#include <string>
#include <vector>

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/SetVector.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/DebugInfo.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>

#include "../abi.h"

using namespace llvm;

/* refusals.cpp */

struct Refusals {
    std::set<std::string> seen;
    void add(const std::string &where, const Twine &why);
    void add(const Instruction *at, const Twine &why);
};

std::string place_in(const DILocalScope *scope, unsigned line);
std::string place_of(const Instruction *instruction);
std::string name_of(Value *variable);
DbgDeclareInst *declaration_of(Value *variable);
bool is_in_scope(DbgDeclareInst *declaration, Instruction *at);

/* native/micron/pass: the marks of micron.h. */

void split_into_microns(Module &module, Refusals &refusals);

/* marks.cpp: the variables that carry PEAPODS_SECRET. */

struct Marks {
    SetVector<GlobalVariable *> globals;
    MapVector<AllocaInst *, CallInst *> locals; /* to the annotation, at the declaration */
    std::set<Instruction *> initialisers;       /* of locals, with constants */
    bool has(Value *variable) const;
};

/* An annotation's operands are the annotated thing, the text, the file and the line. */
StringRef text_of_mark(User *annotation);
std::string place_of_mark(User *annotation);

Marks find_marked_globals(Module &module, Refusals &refusals);
void find_marked_locals(Function &function, Marks &marks, Refusals &refusals);
Type *type_of(Value *variable);
uint64_t size_of(Value *variable);

/* regions.cpp: each START, TEM and END gets a block of its own. */

enum class Marker { None, Start, Split, End };
Marker marker_of(const Instruction *instruction);

struct Region {
    CallInst *start;
    SetVector<BasicBlock *> blocks; /* after the START, up to and with the ENDs */
    std::vector<CallInst *> splits, ends;
};

struct Regions : std::vector<Region> {
    bool cover(Instruction *instruction) const;
};

Regions find_regions(Function &function, Refusals &refusals);

/* memory.cpp: what each instruction of a function may read and write. */

/* A variable, or whatever a pointer from elsewhere points to. */
struct Object {
    Value *origin;
    int depth; /* 0 for a variable, else the number of pointers followed from `origin` */
    bool is_local() const;
};
using Objects = std::set<Object *>;

enum class Doubt {
    None,
    Some, /* a callee in this file has the address of mere bytes, and no const */
    Much  /* another callee has, and they may well be its input */
};

struct Access {
    Object *object;
    bool reads, writes;
    bool replaces; /* nothing of the old value is left */
    bool direct;   /* by the variable's name, with its address going nowhere */
    Doubt doubt;   /* that it writes */
};

class Memory
{
  public:
    explicit Memory(Function &function);
    Objects targets(Value *pointer);
    Objects listed(const Region &region);
    std::vector<Access> accesses(Instruction *instruction);
    /* What a callee that uses the global may do behind it, if it is a pointer. */
    void add_pointees(GlobalVariable *global, std::vector<Access> &accesses);

  private:
    static constexpr int64_t ANYWHERE = -1;
    Object *object(Value *origin, int depth);
    Objects stored_in(Object *object, int64_t offset);
    Objects loaded_from(Object *object, int64_t offset);
    Objects reachable(Objects from);
    Objects addresses_in(Value *number);
    int64_t offset_of(Value *pointer);
    bool propagate(Instruction *instruction);
    void add_call(CallBase *call, std::vector<Access> &accesses);

    const DataLayout &layout;
    std::map<std::pair<Value *, int>, Object> objects;
    std::map<std::pair<Object *, int64_t>, Object> pointees;
    std::map<Value *, Objects> results;
    std::map<Object *, std::map<int64_t, Objects>> contents;
};

bool only_reads(CallBase *call, unsigned argument);

/* peapods_require_public or peapods_require_listed, which look at an address and not behind it. */
bool is_requirement(Value *callee);

/* memcpy, memmove, memset or explicit_bzero, whether built in, fortified or called. */
struct Transfer {
    Value *to = nullptr, *from = nullptr, *size = nullptr;
};

Transfer transfer_of(Instruction *instruction);

/* callees.cpp: what a call reaches besides its arguments. */

struct Reach {
    SetVector<GlobalVariable *> used, written;
    bool unknown = false; /* it goes on into code that this file does not show */
};

Reach reach_of(Value *callee);

/* locals.cpp: where a function's unmarked locals live while a region runs. */

struct Readers {
    Instruction *inside = nullptr, *outside = nullptr; /* of regions */
};

class Locals
{
  public:
    Locals(Function &function, const Regions &regions, Memory &memory);
    /* Code outside regions has its address, so it stays in place. Others move to the wiped stack.
     */
    bool is_shared(AllocaInst *local) const;
    /* Something uses it through a pointer. */
    bool is_lent(AllocaInst *local);
    SetVector<AllocaInst *> used_in(const Region &region);
    /* What may read the value that the local has at the marker. */
    Readers readers(AllocaInst *local, CallInst *marker);
    bool crosses(AllocaInst *local, CallInst *marker);

  private:
    const Regions &regions;
    std::map<AllocaInst *, std::map<Instruction *, Access>> uses;
    std::set<AllocaInst *> shared;
};

/* checks.cpp and secrets.cpp */

struct Analysis {
    Function &function;
    const Marks &marks;
    const Regions &regions;
    Memory &memory;
    Locals &locals;
    Refusals &refusals;
};

void check_uses_outside(Analysis &analysis);
void check_operations(const Region &region, Refusals &refusals);
void check_kept_addresses(Analysis &analysis, const Region &region);
void check_secret_flow(Analysis &analysis, const Region &region);

/* emit.cpp: the tables and calls of abi.h. */

struct Slot {
    AllocaInst *local;
    peapods_kind kind;
    Function *initialiser;
};

Constant *emit_text(Module &module, const std::string &text);
GlobalVariable *emit_record(Module &module, const char *section, ArrayRef<Constant *> pointers);
void emit_globals(Module &module, const Marks &marks);
void emit_requirement(CallInst *annotation);
Value *emit_seals(Function &function, size_t count);
void emit_reset(IRBuilder<> &builder, Value *seals, size_t index, AllocaInst *local);
/* A function that repeats the marked local's constant initialiser on its argument, or null. */
Function *emit_initialiser(const Marks &marks, AllocaInst *local);
Value *emit_run(IRBuilder<> &builder, Function *step, ArrayRef<Slot> slots, Value *seals,
                Constant *function, CallInst *start);
PointerType *byte_pointer(LLVMContext &context);

/* outline.cpp: each region becomes a function, which the runtime calls once for each transaction.
 */

void outline_regions(Analysis &analysis);

#endif
