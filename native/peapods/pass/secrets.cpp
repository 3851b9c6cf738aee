/* Follows secrets through a region, to see which unmarked memory holds one at a TEM or an END. */
#include "pass.h"

namespace
{

struct Stain {
    Instruction *source;
    Doubt doubt;
};
using Stains = std::map<Object *, Stain>;

class SecretFlow
{
  public:
    SecretFlow(Analysis &analysis, const Region &region);
    void check_split(CallInst *split);
    void check_end(CallInst *end);

  private:
    bool is_protected(Object *object);
    bool may_be_secret(Object *object, const Stains &stains);
    bool is_heap_scratch(Object *object);
    const Reach &reach(CallBase *call);
    std::vector<Access> accesses(Instruction *instruction);
    Stains run(BasicBlock *block, Stains stains);
    void refuse(Object *object, Stain stain, const std::string &how);

    Analysis &analysis;
    Objects listed;
    bool list_is_hidden; /* it was filled in elsewhere, so any pointer may be in it */
    std::map<BasicBlock *, Stains> before;
    std::map<Value *, Reach> reaches;
};

bool is_external(Object *object)
{
    auto *global = dyn_cast<GlobalVariable>(object->origin);
    return object->depth == 0 && global && global->isDeclaration() && !global->isConstant();
}

SecretFlow::SecretFlow(Analysis &analysis, const Region &region)
    : analysis(analysis), listed(analysis.memory.listed(region))
{
    list_is_hidden = any_of(analysis.memory.targets(region.start->getArgOperand(0)),
                            [](Object *args) { return !args->is_local(); });
    for (bool changed = true; changed;) {
        changed = false;
        for (BasicBlock *block : region.blocks) {
            if (marker_of(&block->front()) == Marker::End)
                continue;
            for (auto &[object, stain] : run(block, before[block]))
                for (BasicBlock *next : successors(block)) {
                    auto [known, is_new] = before[next].try_emplace(object, stain);
                    changed |= is_new || known->second.doubt > stain.doubt;
                    if (known->second.doubt > stain.doubt)
                        known->second = stain;
                }
        }
    }
}

bool SecretFlow::is_protected(Object *object)
{
    return listed.count(object) || (object->depth == 0 && analysis.marks.has(object->origin));
}

/* Clang drops the mark from an extern declaration, so any of those may have one. */
bool SecretFlow::may_be_secret(Object *object, const Stains &stains)
{
    return is_protected(object) || stains.count(object) || is_external(object) ||
           (list_is_hidden && object->depth > 0);
}

const Reach &SecretFlow::reach(CallBase *call)
{
    Value *callee = call->getCalledOperand()->stripPointerCasts();
    auto known = reaches.find(callee);
    return (known != reaches.end() ? known : reaches.emplace(callee, reach_of(callee)).first)
        ->second;
}

/* With the globals that a callee in this file uses. */
std::vector<Access> SecretFlow::accesses(Instruction *instruction)
{
    std::vector<Access> found = analysis.memory.accesses(instruction);
    if (auto *call = dyn_cast<CallBase>(instruction))
        for (GlobalVariable *global : reach(call).used) {
            found.push_back({*analysis.memory.targets(global).begin(), true,
                             reach(call).written.contains(global), false, false, Doubt::None});
            analysis.memory.add_pointees(global, found);
        }
    return found;
}

Stains SecretFlow::run(BasicBlock *block, Stains stains)
{
    std::set<Value *> secret_values;
    for (Instruction &instruction : *block) {
        std::vector<Access> all = accesses(&instruction);
        auto *call = dyn_cast<CallBase>(&instruction);
        bool secret = any_of(instruction.operands(),
                             [&](Value *each) { return secret_values.count(each); }) ||
                      any_of(all,
                             [&](Access &each) {
                                 return each.reads && may_be_secret(each.object, stains);
                             }) ||
                      (call && marker_of(call) == Marker::None && reach(call).unknown);
        if (secret)
            secret_values.insert(&instruction);
        for (Access &access : all) {
            if (access.replaces)
                stains.erase(access.object);
            if (!secret || !access.writes || is_protected(access.object))
                continue;
            Stain &stain =
                stains.try_emplace(access.object, Stain{nullptr, Doubt::Much}).first->second;
            if (!stain.source || stain.doubt > access.doubt)
                stain = {&instruction, access.doubt};
        }
    }
    return stains;
}

void SecretFlow::refuse(Object *object, Stain stain, const std::string &how)
{
    std::string what = object->depth ? "memory behind a pointer" : name_of(object->origin);
    std::string why = what + " is not marked, but " +
                      (stain.doubt != Doubt::None ? "may get" : "gets") + " a secret here and " +
                      how +
                      (object->depth ? ": list it in the region's peapods_args" : ": mark it");
    if (stain.doubt != Doubt::None)
        why += ", or pass it through a pointer to const if the call only reads it";
    Module &module = *analysis.function.getParent();
    /* Only the linked program shows whether its definition has the mark. */
    if (is_external(object))
        emit_record(module, "peapods_demands",
                    {cast<Constant>(object->origin),
                     emit_text(module, place_of(stain.source) + ": error: " + why)});
    else
        analysis.refusals.add(stain.source, why);
}

void SecretFlow::check_split(CallInst *split)
{
    for (auto &[object, stain] : before[split->getParent()]) {
        auto *local = object->is_local() ? cast<AllocaInst>(object->origin) : nullptr;
        if (local && !analysis.locals.is_shared(local)) {
            Readers after = analysis.locals.readers(local, split);
            if (!(after.inside || after.outside) || !analysis.locals.crosses(local, split) ||
                !declaration_of(local))
                continue;
        }
        refuse(object, stain, "carries it across the split at " + place_of(split));
    }
}

/* Memory that this function allocates, and outside regions only tests, wipes and frees. */
bool SecretFlow::is_heap_scratch(Object *object)
{
    auto *allocation = dyn_cast<CallBase>(object->origin);
    if (object->depth != 1 || !allocation || !allocation->returnDoesNotAlias())
        return false;
    auto is_it = [&](Value *pointer) { return analysis.memory.targets(pointer).count(object); };
    return none_of(instructions(analysis.function), [&](Instruction &instruction) {
        auto *store = dyn_cast<StoreInst>(&instruction);
        auto *call = dyn_cast<CallBase>(&instruction);
        if (store) {
            auto *holder = dyn_cast<AllocaInst>(store->getPointerOperand());
            return is_it(store->getValueOperand()) &&
                   (!holder || analysis.locals.is_shared(holder));
        }
        if (Transfer transfer = transfer_of(&instruction); transfer.to && !transfer.from)
            return false;
        if (call && !analysis.regions.cover(call))
            return call->getCalledOperand()->getName() != "free" && any_of(call->args(), is_it);
        return !analysis.regions.cover(&instruction) &&
               !isa<GetElementPtrInst, BitCastInst, ICmpInst>(instruction) &&
               any_of(instruction.operands(), is_it);
    });
}

/* What code outside regions goes on to read is the region's result. */
void SecretFlow::check_end(CallInst *end)
{
    Locals &locals = analysis.locals;
    for (auto &[object, stain] : before[end->getParent()]) {
        bool is_written = stain.doubt != Doubt::Much;
        bool is_left = is_written && is_heap_scratch(object);
        if (object->is_local()) {
            auto *local = cast<AllocaInst>(object->origin);
            is_left = (locals.is_shared(local) ? is_written : locals.crosses(local, end)) &&
                      !locals.readers(local, end).outside;
        }
        if (is_left)
            refuse(object, stain,
                   "keeps it after the end at " + place_of(end) + ", though it is no result");
    }
}

} // namespace

void check_secret_flow(Analysis &analysis, const Region &region)
{
    SecretFlow flow(analysis, region);
    for (CallInst *split : region.splits)
        flow.check_split(split);
    for (CallInst *end : region.ends)
        flow.check_end(end);
}
