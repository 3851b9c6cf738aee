/* The pass runs before any optimisation, so every -O level gets the same regions and refusals. */
#include <llvm/IR/Verifier.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Passes/PassPlugin.h>
#include <llvm/Transforms/Utils/Local.h>

#include "pass.h"

static void protect(Function &function, Marks marks, Refusals &refusals)
{
    size_t earlier = refusals.seen.size();
    removeUnreachableBlocks(function);
    find_marked_locals(function, marks, refusals);
    Regions regions = find_regions(function, refusals);
    if (refusals.seen.size() > earlier)
        return;
    if (regions.empty()) {
        for (auto &[local, annotation] : marks.locals)
            emit_requirement(annotation);
        return;
    }
    Memory memory(function);
    Locals locals(function, regions, memory);
    Analysis analysis{function, marks, regions, memory, locals, refusals};
    check_uses_outside(analysis);
    for (const Region &region : regions) {
        check_operations(region, refusals);
        check_kept_addresses(analysis, region);
        check_secret_flow(analysis, region);
    }
    if (refusals.seen.empty())
        outline_regions(analysis);
}

struct Peapods : PassInfoMixin<Peapods> {
    PreservedAnalyses run(Module &module, ModuleAnalysisManager &)
    {
#if LLVM_VERSION_MAJOR >= 19
        ScopedDbgInfoFormatSetter declarations_as_calls(module, false);
#endif
        Refusals refusals;
        split_into_microns(module, refusals);
        Marks marks = find_marked_globals(module, refusals);
        std::vector<Function *> written;
        for (Function &function : module)
            if (!function.isDeclaration())
                written.push_back(&function);
        for (Function *function : written)
            protect(*function, marks, refusals);
        emit_globals(module, marks);
        if (!refusals.seen.empty())
            module.getContext().emitError("pudica cc refuses " + module.getSourceFileName());
        else if (verifyModule(module, &errs()))
            module.getContext().emitError("pudica cc made invalid code, which is its own bug");
        return PreservedAnalyses::none();
    }

    static bool isRequired()
    {
        return true;
    }
};

extern "C" PassPluginLibraryInfo llvmGetPassPluginInfo()
{
    return {LLVM_PLUGIN_API_VERSION, "peapods", "1", [](PassBuilder &builder) {
                builder.registerPipelineStartEPCallback(
                    [](ModulePassManager &passes, auto) { passes.addPass(Peapods()); });
            }};
}
