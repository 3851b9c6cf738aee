/*
 * A region's step function is a copy of its function that starts at the START or at a TEM, and
 * returns at the next TEM or END. Marked and shared locals stay in the caller's frame. The others
 * live on the wiped stack: those still needed are copied in at the START, out at an END, and into
 * a sealed record across a TEM.
 */
#include <llvm/Transforms/Utils/Cloning.h>
#include <llvm/Transforms/Utils/Local.h>

#include "pass.h"

namespace
{

/* Made before any code changes, while the analysis still holds. */
struct Plan {
    SetVector<AllocaInst *> in_place, moved, lent;
    std::map<CallInst *, std::vector<AllocaInst *>> crossing;
    SetVector<AllocaInst *> frame;   /* it starts with all marked locals of the function */
    SetVector<AllocaInst *> carried; /* the record's members, after the number of the last TEM */
    AllocaInst *record = nullptr;
    Function *step = nullptr;
};

Plan plan_region(Analysis &analysis, const Region &region)
{
    Plan plan;
    std::vector<CallInst *> markers{region.start};
    append_range(markers, region.splits);
    append_range(markers, region.ends);
    for (auto &[local, annotation] : analysis.marks.locals)
        plan.frame.insert(local);
    for (AllocaInst *local : analysis.locals.used_in(region)) {
        if (analysis.marks.has(local) || analysis.locals.is_shared(local)) {
            plan.in_place.insert(local);
            plan.frame.insert(local);
            continue;
        }
        plan.moved.insert(local);
        if (analysis.locals.is_lent(local))
            plan.lent.insert(local);
        for (CallInst *marker : markers) {
            if (!analysis.locals.crosses(local, marker))
                continue;
            plan.crossing[marker].push_back(local);
            if (marker_of(marker) == Marker::Split)
                plan.carried.insert(local);
            else
                plan.frame.insert(local);
        }
    }
    return plan;
}

void add_record(Function &function, Plan &plan)
{
    IRBuilder<> builder(&function.getEntryBlock().front());
    std::vector<Type *> members{builder.getInt32Ty()};
    for (AllocaInst *local : plan.carried)
        members.push_back(ArrayType::get(builder.getInt8Ty(), alignTo(size_of(local), 4)));
    plan.record = builder.CreateAlloca(StructType::get(function.getContext(), members));
    plan.frame.insert(plan.record);
}

Function *copy_function(Function &function, ValueToValueMapTy &copies)
{
    LLVMContext &context = function.getContext();
    auto *type = FunctionType::get(Type::getInt32Ty(context),
                                   {PointerType::getUnqual(byte_pointer(context))}, false);
    Function *step = Function::Create(type, GlobalValue::InternalLinkage,
                                      function.getName() + ".region", function.getParent());
    for (Argument &argument : function.args())
        copies[&argument] = UndefValue::get(argument.getType());
    SmallVector<ReturnInst *> returns;
    CloneFunctionInto(step, &function, copies, CloneFunctionChangeType::LocalChangesOnly, returns);
    step->setVisibility(GlobalValue::DefaultVisibility);
    step->setLinkage(GlobalValue::InternalLinkage);
    step->setCallingConv(CallingConv::C);
    step->setSection("");
    /* Attributes such as noreturn and pure spoke of the whole function. */
    step->setAttributes({});
    for (Attribute attribute : function.getAttributes().getFnAttrs())
        if (attribute.isStringAttribute() || attribute.hasAttribute(Attribute::OptimizeNone) ||
            attribute.hasAttribute(Attribute::NoInline) ||
            attribute.hasAttribute(Attribute::UWTable))
            step->addFnAttr(attribute);
    return step;
}

class StepBuilder
{
  public:
    StepBuilder(const Region &region, Plan &plan)
        : region(region), plan(plan), builder(region.start->getContext())
    {
    }

    Function *build()
    {
        step = copy_function(*region.start->getFunction(), copies);
        enter();
        for (size_t i = 0; i < region.splits.size(); i++)
            split(region.splits[i], i + 1);
        for (size_t i = 0; i < region.ends.size(); i++)
            leave(region.ends[i], i);
        removeUnreachableBlocks(*step);
        return step;
    }

  private:
    void enter()
    {
        builder.SetInsertPoint(BasicBlock::Create(step->getContext(), "", step, &step->front()));
        for (AllocaInst *local : plan.moved) {
            auto *copy = cast<Instruction>(copies[local]);
            copy->moveBefore(*builder.GetInsertBlock(), builder.GetInsertPoint());
        }
        for (AllocaInst *local : plan.carried)
            if (plan.lent.count(local))
                reveal_address(copies[local]);
        Type *pointer = byte_pointer(step->getContext());
        for (size_t i = 0; i < plan.frame.size(); i++) {
            Value *slot = builder.CreateConstGEP1_32(pointer, step->getArg(0), i);
            homes[plan.frame[i]] = builder.CreatePointerCast(builder.CreateLoad(pointer, slot),
                                                             plan.frame[i]->getType());
        }
        for (AllocaInst *local : plan.in_place)
            copies[local]->replaceAllUsesWith(homes[local]);
        BasicBlock *first = BasicBlock::Create(step->getContext(), "", step);
        Value *last_split = builder.getInt32(0);
        if (plan.record)
            last_split = builder.CreateLoad(builder.getInt32Ty(), member(0));
        dispatch = builder.CreateSwitch(last_split, first);
        resume(first, region.start);
    }

    /*
     * A local has the same address in every step, so a pointer from an earlier step is good. The
     * optimiser would assume that no pointer can lead to a new local, and drop its restoring.
     */
    void reveal_address(Value *local)
    {
        auto *type = FunctionType::get(builder.getVoidTy(), {local->getType()}, false);
        builder.CreateCall(InlineAsm::get(type, "", "r,~{memory}", true), local);
    }

    void split(CallInst *marker, int number)
    {
        BasicBlock *next = BasicBlock::Create(step->getContext(), "", step);
        dispatch->addCase(builder.getInt32(number), next);
        resume(next, marker);
        leave(marker, PEAPODS_SPLIT);
        builder.SetInsertPoint(builder.GetInsertBlock()->getTerminator());
        builder.CreateStore(builder.getInt32(number), member(0));
    }

    void resume(BasicBlock *block, CallInst *marker)
    {
        builder.SetInsertPoint(block);
        for (AllocaInst *local : plan.crossing[marker])
            builder.CreateMemCpy(copies[local], Align(), home(local, marker), Align(),
                                 size_of(local));
        builder.CreateBr(cast<BasicBlock>(copies[marker->getParent()->getSingleSuccessor()]));
    }

    void leave(CallInst *marker, int result)
    {
        auto *block = cast<BasicBlock>(copies[marker->getParent()]);
        while (!block->empty())
            block->back().eraseFromParent();
        builder.SetInsertPoint(block);
        for (AllocaInst *local : plan.crossing[marker])
            builder.CreateMemCpy(home(local, marker), Align(), copies[local], Align(),
                                 size_of(local));
        builder.CreateRet(builder.getInt32(result));
    }

    Value *member(size_t index)
    {
        return builder.CreateStructGEP(plan.record->getAllocatedType(), homes[plan.record], index);
    }

    /* Where the local is kept while the marker is passed. */
    Value *home(AllocaInst *local, CallInst *marker)
    {
        if (marker_of(marker) != Marker::Split)
            return homes[local];
        return member(1 + (find(plan.carried, local) - plan.carried.begin()));
    }

    const Region &region;
    Plan &plan;
    IRBuilder<> builder;
    ValueToValueMapTy copies;
    std::map<Value *, Value *> homes;
    Function *step = nullptr;
    SwitchInst *dispatch = nullptr;
};

/* One that is declared in a region is open by then, and needs no second reset. */
void reset_marked_locals(Analysis &analysis, Value *seals)
{
    size_t index = 0;
    for (auto &[local, annotation] : analysis.marks.locals) {
        /* A jump may pass over the declaration. */
        IRBuilder<> builder(local->getNextNode());
        emit_reset(builder, seals, index, local);
        builder.SetInsertPoint(annotation);
        if (!analysis.regions.cover(annotation))
            emit_reset(builder, seals, index, local);
        index++;
    }
}

/* What the regions of one function have in common. */
struct Shared {
    std::vector<Slot> marked;
    Value *seals;
    Constant *identity;
};

Shared share(Analysis &analysis)
{
    Function &function = analysis.function;
    Shared shared;
    for (auto &[local, annotation] : analysis.marks.locals) {
        bool starts_outside = !analysis.regions.cover(annotation);
        shared.marked.push_back(
            {local, PEAPODS_MARKED,
             starts_outside ? emit_initialiser(analysis.marks, local) : nullptr});
    }
    shared.seals = emit_seals(function, shared.marked.size() + 1); /* the last is for a record */
    shared.identity = emit_text(*function.getParent(), place_of(analysis.regions.front().start));
    return shared;
}

std::vector<Slot> slots_of(const Plan &plan, const Shared &shared)
{
    std::vector<Slot> slots = shared.marked;
    for (AllocaInst *local : drop_begin(plan.frame, slots.size()))
        slots.push_back({local,
                         local == plan.record         ? PEAPODS_CARRIED
                         : plan.in_place.count(local) ? PEAPODS_SHARED
                                                      : PEAPODS_COPIED,
                         nullptr});
    return slots;
}

void replace_by_call(const Region &region, Plan &plan, const Shared &shared)
{
    BasicBlock *block = region.start->getParent();
    IRBuilder<> builder(region.start);
    if (plan.record)
        emit_reset(builder, shared.seals, shared.marked.size(), plan.record);
    Value *end = emit_run(builder, plan.step, slots_of(plan, shared), shared.seals, shared.identity,
                          region.start);
    BasicBlock *never = BasicBlock::Create(block->getContext(), "", block->getParent());
    /* The number has been in writable memory, so it must not index a jump table unchecked. */
    IRBuilder<>(never).CreateIntrinsic(Intrinsic::trap, {}, {});
    IRBuilder<>(never).CreateUnreachable();
    SwitchInst *dispatch = builder.CreateSwitch(end, never);
    for (size_t i = 0; i < region.ends.size(); i++)
        dispatch->addCase(builder.getInt32(i), region.ends[i]->getParent()->getSingleSuccessor());
    while (&block->back() != dispatch)
        block->back().eraseFromParent();
}

} // namespace

void outline_regions(Analysis &analysis)
{
    const Regions &regions = analysis.regions;
    std::vector<Plan> plans;
    for (const Region &region : regions)
        plans.push_back(plan_region(analysis, region));
    for (size_t i = 0; i < regions.size(); i++) {
        if (!regions[i].splits.empty())
            add_record(analysis.function, plans[i]);
        if (plans[i].record && size_of(plans[i].record) > PEAPODS_MAX_SIZE)
            analysis.refusals.add(regions[i].start, "the locals that cross this region's splits "
                                                    "have more than " +
                                                        Twine(PEAPODS_MAX_SIZE) + " bytes");
        plans[i].step = StepBuilder(regions[i], plans[i]).build();
    }
    Shared shared = share(analysis);
    reset_marked_locals(analysis, shared.seals);
    for (size_t i = 0; i < regions.size(); i++)
        replace_by_call(regions[i], plans[i], shared);
    removeUnreachableBlocks(analysis.function);
}
