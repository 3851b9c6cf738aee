#include "pass.h"

static bool is_aggregate(AllocaInst *local)
{
    return local->getAllocatedType()->isAggregateType();
}

Locals::Locals(Function &function, const Regions &regions, Memory &memory) : regions(regions)
{
    auto share = [&](Object *object) {
        if (object->is_local())
            shared.insert(cast<AllocaInst>(object->origin));
    };
    for (Instruction &instruction : instructions(function)) {
        bool outside = !regions.cover(&instruction);
        for (const Access &access : memory.accesses(&instruction)) {
            if (!access.object->is_local())
                continue;
            auto *local = cast<AllocaInst>(access.object->origin);
            Access &all = uses[local].try_emplace(&instruction, access).first->second;
            all.reads |= access.reads;
            all.direct &= access.direct;
            if (outside && (!access.direct || (access.reads && is_aggregate(local))))
                share(access.object);
        }
    }
    /* An address on the regions' stack must not outlast its region. */
    auto outlasts = [&](Object *holder) {
        return !holder->is_local() || any_of(regions, [&](const Region &region) {
            return any_of(region.ends, [&](CallInst *end) {
                return crosses(cast<AllocaInst>(holder->origin), end);
            });
        });
    };
    for (Instruction &instruction : instructions(function))
        if (auto *store = dyn_cast<StoreInst>(&instruction))
            if (Objects stored = memory.targets(store->getValueOperand()); !stored.empty())
                if (!regions.cover(store) ||
                    any_of(memory.targets(store->getPointerOperand()), outlasts))
                    for_each(stored, share);
}

bool Locals::is_shared(AllocaInst *local) const
{
    return shared.count(local);
}

bool Locals::is_lent(AllocaInst *local)
{
    return any_of(uses[local], [](auto &use) { return !use.second.direct; });
}

SetVector<AllocaInst *> Locals::used_in(const Region &region)
{
    SetVector<AllocaInst *> found;
    for (Instruction &instruction : region.start->getFunction()->getEntryBlock())
        if (auto *local = dyn_cast<AllocaInst>(&instruction)) {
            auto inside = [&](User *user) {
                return region.blocks.count(cast<Instruction>(user)->getParent());
            };
            if (any_of(local->users(), inside) ||
                any_of(uses[local], [&](auto &use) { return inside(use.first); }))
                found.insert(local);
        }
    return found;
}

Readers Locals::readers(AllocaInst *local, CallInst *marker)
{
    Readers found;
    SetVector<BasicBlock *> reached;
    reached.insert(marker->getParent()->getSingleSuccessor());
    for (size_t i = 0; i < reached.size(); i++) {
        bool replaced = false;
        for (Instruction &instruction : *reached[i]) {
            auto use = uses[local].find(&instruction);
            if (use == uses[local].end())
                continue;
            Instruction *&reader = regions.cover(&instruction) ? found.inside : found.outside;
            if (use->second.reads && !reader)
                reader = &instruction;
            if ((replaced = use->second.replaces))
                break;
        }
        if (!replaced)
            reached.insert(succ_begin(reached[i]), succ_end(reached[i]));
    }
    return found;
}

bool is_in_scope(DbgDeclareInst *declaration, Instruction *at)
{
    DIScope *scope = at->getDebugLoc() ? at->getDebugLoc()->getScope() : nullptr;
    while (scope && scope != declaration->getVariable()->getScope())
        scope = scope->getScope();
    return scope;
}

/* Whether the local's value must survive the marker. */
bool Locals::crosses(AllocaInst *local, CallInst *marker)
{
    DbgDeclareInst *declaration = declaration_of(local);
    bool lent = is_lent(local);
    /* A callee may have kept its address. Across a split, carrying too much does no harm. */
    if (marker_of(marker) == Marker::Split && lent)
        return !declaration || is_in_scope(declaration, marker);
    /* The compiler's own arrays and structures have no declaration that would end their life. */
    if (marker_of(marker) != Marker::Split && !declaration && (lent || is_aggregate(local)) &&
        all_of(uses[local], [&](auto &use) { return regions.cover(use.first); }))
        return false;
    Readers after = readers(local, marker);
    return after.inside || after.outside;
}
