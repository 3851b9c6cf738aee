#include <llvm/Transforms/Utils/Local.h>

#include "pass.h"

Marker marker_of(const Instruction *instruction)
{
    auto *call = dyn_cast<CallInst>(instruction);
    StringRef name = call ? call->getCalledOperand()->getName() : "";
    return name == "PEAPODS_START" ? Marker::Start
           : name == "PEAPODS_TEM" ? Marker::Split
           : name == "PEAPODS_END" ? Marker::End
                                   : Marker::None;
}

bool Regions::cover(Instruction *instruction) const
{
    return any_of(*this,
                  [&](auto &region) { return region.blocks.count(instruction->getParent()); });
}

static std::vector<CallInst *> markers_in(Function &function)
{
    std::vector<CallInst *> markers;
    for (Instruction &instruction : instructions(function))
        if (marker_of(&instruction) != Marker::None)
            markers.push_back(cast<CallInst>(&instruction));
    return markers;
}

/* A structure that was passed by value becomes a local like any other. */
static void copy_parameters(Function &function)
{
    IRBuilder<> builder(&function.getEntryBlock().front());
    for (Argument &argument : function.args())
        if (argument.hasByValAttr()) {
            AllocaInst *copy = builder.CreateAlloca(argument.getParamByValType());
            copy->setAlignment(std::max(copy->getAlign(), argument.getParamAlign().valueOrOne()));
            argument.replaceAllUsesWith(copy);
            builder.CreateMemCpy(copy, Align(), &argument, Align(), size_of(copy));
        }
}

/* Afterwards only local variables carry anything from one block to another. */
static void keep_values_in_locals(Function &function)
{
    Instruction *first = &function.getEntryBlock().front();
    for (Argument &argument : function.args()) {
        std::vector<Use *> uses;
        for (Use &use : argument.uses())
            uses.push_back(&use);
        IRBuilder<> builder(first);
        builder.SetCurrentDebugLocation(DebugLoc());
        AllocaInst *slot = builder.CreateAlloca(argument.getType());
        builder.CreateStore(&argument, slot);
        for (Use *use : uses) {
            auto *user = cast<Instruction>(use->getUser());
            if (auto *phi = dyn_cast<PHINode>(user))
                user = phi->getIncomingBlock(*use)->getTerminator();
            if (user->getParent() != first->getParent())
                use->set(IRBuilder<>(user).CreateLoad(argument.getType(), slot));
        }
    }
    std::vector<PHINode *> phis;
    for (Instruction &instruction : instructions(function))
        if (auto *phi = dyn_cast<PHINode>(&instruction))
            phis.push_back(phi);
    for (PHINode *phi : phis)
        DemotePHIToStack(phi);
    std::vector<Instruction *> crossing;
    for (Instruction &instruction : instructions(function)) {
        auto *local = dyn_cast<AllocaInst>(&instruction);
        if (!(local && local->isStaticAlloca()) &&
            instruction.isUsedOutsideOfBlock(instruction.getParent()))
            crossing.push_back(&instruction);
    }
    for (Instruction *instruction : crossing)
        DemoteRegToStack(*instruction);
}

static Region follow(CallInst *start, Refusals &refusals)
{
    Region region{start, {}, {}, {}};
    region.blocks.insert(start->getParent()->getSingleSuccessor());
    for (size_t i = 0; i < region.blocks.size(); i++) {
        BasicBlock *block = region.blocks[i];
        Marker marker = marker_of(&block->front());
        if (marker == Marker::Start)
            refusals.add(&block->front(), "PEAPODS_START is reached while the region of " +
                                              place_of(start) + " is still open");
        else if (marker == Marker::End)
            region.ends.push_back(cast<CallInst>(&block->front()));
        else
            region.blocks.insert(succ_begin(block), succ_end(block));
        if (marker == Marker::Split)
            region.splits.push_back(cast<CallInst>(&block->front()));
    }
    return region;
}

static SetVector<BasicBlock *> blocks_outside(Function &function, const Regions &regions)
{
    SetVector<BasicBlock *> outside;
    outside.insert(&function.getEntryBlock());
    for (size_t i = 0; i < outside.size(); i++) {
        BasicBlock *block = outside[i];
        if (marker_of(&block->front()) != Marker::Start)
            outside.insert(succ_begin(block), succ_end(block));
        for (const Region &region : regions)
            if (region.start->getParent() == block)
                for (CallInst *end : region.ends)
                    outside.insert(end->getParent()->getSingleSuccessor());
    }
    return outside;
}

/* Returns the branches that lead from the region proper into code that also runs outside it. */
static std::vector<Instruction *> escapes(const Region &region,
                                          const SetVector<BasicBlock *> &outside)
{
    std::vector<Instruction *> found;
    for (BasicBlock *block : region.blocks)
        if (!outside.count(block) && marker_of(&block->front()) != Marker::End &&
            (isa<ReturnInst>(block->getTerminator()) ||
             any_of(successors(block), [&](BasicBlock *next) { return outside.count(next); })))
            found.push_back(block->getTerminator());
    return found;
}

static Regions follow_all(Function &function, Refusals &refusals)
{
    Regions regions;
    for (CallInst *marker : markers_in(function))
        if (marker_of(marker) == Marker::Start)
            regions.push_back(follow(marker, refusals));
    SetVector<BasicBlock *> outside = blocks_outside(function, regions);
    for (BasicBlock *block : outside)
        if (Marker marker = marker_of(&block->front()); marker > Marker::Start)
            refusals.add(&block->front(),
                         Twine(marker == Marker::End ? "PEAPODS_END" : "PEAPODS_TEM") +
                             " is reached with no region open: PEAPODS_START must come before it "
                             "on every path, in the same function");
    for (const Region &region : regions)
        for (Instruction *escape : escapes(region, outside))
            refusals.add(escape, "this path leaves the region of " + place_of(region.start) +
                                     " open: it needs a PEAPODS_END");
    return regions;
}

Regions find_regions(Function &function, Refusals &refusals)
{
    if (markers_in(function).empty())
        return {};
    /* Without the declarations in it, the lives of locals would be misjudged. */
    DISubprogram *source = function.getSubprogram();
    if (!source || source->getUnit()->getEmissionKind() != DICompileUnit::FullDebug ||
        function.getParent()->getModuleFlag("debug-info-assignment-tracking")) {
        refusals.add(markers_in(function)[0],
                     "a function with a region needs the debug information of plain -g");
        return {};
    }
    for (BasicBlock &block : function)
        if (block.hasAddressTaken() || block.isEHPad()) {
            refusals.add(&block.front(), "a function with a region cannot take a label's address "
                                         "or handle exceptions");
            return {};
        }
    for (CallInst *marker : markers_in(function))
        marker->getParent()->splitBasicBlock(marker->getNextNode());
    copy_parameters(function);
    keep_values_in_locals(function);
    /* Only now, so that START's argument stays a plain value. */
    for (CallInst *marker : markers_in(function))
        marker->getParent()->splitBasicBlock(marker);
    return follow_all(function, refusals);
}
