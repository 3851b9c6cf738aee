/* What the parts of the pass for micron.h share. It is built as one unit with that of peapods. */
#ifndef MICRON_SPLIT_H
#define MICRON_SPLIT_H

#include <llvm/ADT/StringExtras.h>
#include <llvm/BinaryFormat/Dwarf.h>
#include <llvm/Support/JSON.h>

#include "../../peapods/pass/pass.h"
#include "../split/abi.h"

namespace micron
{

/* marks.cpp */

struct Buffer {
    unsigned flow = 0; /* of enum micron_flow */
    bool is_string = false;
    std::map<unsigned, Function *> sizes; /* by flow: they take the marked function's parameters */
};

struct Marked {
    std::string micron;
    std::map<unsigned, Buffer> buffers; /* by the number of the argument */
};

struct Marks {
    MapVector<Function *, Marked> defined;
    std::vector<Function *> sizes; /* all that the file has, also for mere declarations */
};

Marks find_marks(Module &module, Refusals &refusals);

/* The micron that the function's definition or declaration names, or nothing. */
StringRef micron_of(const Function &function);
std::string place_of(const Function &function);

/* signatures.cpp: what cannot cross. */

void check_signature(Function &function, const Marked &marked, Refusals &refusals);

/* The argument that a parameter's variable starts with, if it is one value. */
Argument *argument_in(Value *variable);

/* effects.cpp: what code does with an address. */

struct Effect {
    Instruction *at;
    enum { Writes, Escapes, Passes } kind;
    Function *callee = nullptr;
    unsigned argument = 0;
};

std::vector<Effect> effects_on(Value *address);

/* facts.cpp: what targets/compiler/microns/facts.py reads from the linked program. */

void emit_facts(Module &module, const Marks &marks);

/* stubs.cpp */

std::string entry_name(const Function &function);
void replace_by_stub(Function &function, const Marked &marked);
void refuse_overflow(Function &size);

} /* namespace micron */

#endif
