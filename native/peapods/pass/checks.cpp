/* What one file shows. targets/compiler/audit.py checks the rest, in the linked program. */
#include "pass.h"

static bool only_computes_address(Instruction *instruction)
{
    auto *intrinsic = dyn_cast<IntrinsicInst>(instruction);
    return isa<GetElementPtrInst, BitCastInst>(instruction) ||
           (intrinsic && intrinsic->isAssumeLikeIntrinsic());
}

void check_uses_outside(Analysis &analysis)
{
    for (Instruction &instruction : instructions(analysis.function)) {
        if (analysis.regions.cover(&instruction) || only_computes_address(&instruction) ||
            analysis.marks.initialisers.count(&instruction))
            continue;
        for (Value *operand : instruction.operands())
            for (Object *object : analysis.memory.targets(operand))
                if (object->depth == 0 && analysis.marks.has(object->origin))
                    analysis.refusals.add(&instruction, "marked variable " +
                                                            name_of(object->origin) +
                                                            " is used outside a region");
    }
}

static bool holds_pointers(Type *type)
{
    return type->isPointerTy() || any_of(type->subtypes(), holds_pointers);
}

/* A variable that a callee can leave an address in, for use after the END. */
static bool can_keep_address(Analysis &analysis, const Access &access, CallInst *end)
{
    Value *variable = access.object->origin;
    auto *local = dyn_cast<AllocaInst>(variable);
    return access.writes && access.object->depth == 0 && holds_pointers(type_of(variable)) &&
           (!local || analysis.locals.crosses(local, end));
}

/* An array or structure that the source can still use after the END, when its stack is wiped. */
static bool is_wiped_alive(Analysis &analysis, Object *object, CallInst *end)
{
    if (!object->is_local())
        return false;
    auto *local = cast<AllocaInst>(object->origin);
    DbgDeclareInst *declaration = declaration_of(local);
    return type_of(local)->isAggregateType() && !analysis.marks.has(local) &&
           !analysis.locals.is_shared(local) && declaration && is_in_scope(declaration, end);
}

/* Leaving such a local in place would be right for a result, but would expose scratch. */
void check_kept_addresses(Analysis &analysis, const Region &region)
{
    for (BasicBlock *block : region.blocks)
        for (Instruction &call : *block) {
            if (!isa<CallBase>(call) || transfer_of(&call).to)
                continue;
            std::vector<Access> all = analysis.memory.accesses(&call);
            for (GlobalVariable *global : reach_of(cast<CallBase>(call).getCalledOperand()).written)
                all.push_back({*analysis.memory.targets(global).begin(), true, true, false, false,
                               Doubt::None});
            for (CallInst *end : region.ends)
                for (const Access &holder : all)
                    for (const Access &lent : all)
                        if (lent.object != holder.object &&
                            is_wiped_alive(analysis, lent.object, end) &&
                            can_keep_address(analysis, holder, end))
                            analysis.refusals.add(
                                &call, name_of(lent.object->origin) +
                                           " is wiped at the region's end, but this call may keep "
                                           "its address in " +
                                           name_of(holder.object->origin) +
                                           ": mark it, or declare it in a block that closes before "
                                           "the end. If it is a result, make the call before "
                                           "PEAPODS_START");
        }
}

/* Others, such as div, are the link check's to judge. */
static bool is_io_or_allocation(Function *callee)
{
    static const std::set<StringRef> names = {
        "malloc", "calloc", "realloc", "free",  "aligned_alloc", "posix_memalign",
        "strdup", "printf", "fprintf", "puts",  "fputs",         "putchar",
        "fputc",  "perror", "fopen",   "fread", "fwrite",        "fclose",
        "open",   "read",   "write",   "close", "exit",          "peapods_forget"};
    return callee->isDeclaration() && names.count(callee->getName());
}

void check_operations(const Region &region, Refusals &refusals)
{
    for (BasicBlock *block : region.blocks)
        for (Instruction &instruction : *block) {
            auto *call = dyn_cast<CallBase>(&instruction);
            Function *callee = call ? call->getCalledFunction() : nullptr;
            if (callee && is_io_or_allocation(callee))
                refusals.add(call, "a call to " + callee->getName() +
                                       " must abort the transaction: move it out of the region");
            if (isa<AllocaInst, VAStartInst>(instruction))
                refusals.add(&instruction, "a region cannot use alloca, va_start or an array of "
                                           "variable length: do that before PEAPODS_START");
        }
}
