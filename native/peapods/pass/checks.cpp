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
