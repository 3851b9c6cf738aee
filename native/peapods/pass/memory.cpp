/* A points-to analysis of one function, which ignores the order of its statements. */
#include <llvm/BinaryFormat/Dwarf.h>

#include "pass.h"

static constexpr int MAX_DEPTH = 3;

bool Object::is_local() const
{
    return depth == 0 && isa<AllocaInst>(origin);
}

static bool merge(Objects &into, const Objects &from)
{
    size_t before = into.size();
    into.insert(from.begin(), from.end());
    return into.size() > before;
}

static bool is_constant(Object *object)
{
    auto *global = dyn_cast<GlobalVariable>(object->origin);
    return object->depth == 0 && global && global->isConstant();
}

Transfer transfer_of(Instruction *instruction)
{
    if (auto *call = dyn_cast<MemIntrinsic>(instruction)) {
        auto *copy = dyn_cast<MemTransferInst>(call);
        return {call->getDest(), copy ? copy->getSource() : nullptr, call->getLength()};
    }
    auto *call = dyn_cast<CallBase>(instruction);
    StringRef name = call ? call->getCalledOperand()->getName() : "";
    name.consume_back(".inline");
    bool copies = name == "memcpy" || name == "memmove";
    if ((copies || name == "memset") && call->arg_size() == 3)
        return {call->getArgOperand(0), copies ? call->getArgOperand(1) : nullptr,
                call->getArgOperand(2)};
    if (name == "explicit_bzero" && call->arg_size() == 2)
        return {call->getArgOperand(0), nullptr, call->getArgOperand(1)};
    return {};
}

Memory::Memory(Function &function) : layout(function.getParent()->getDataLayout())
{
    for (bool changed = true; changed;) {
        changed = false;
        for (Instruction &instruction : instructions(function))
            changed |= propagate(&instruction);
    }
}

Object *Memory::object(Value *origin, int depth)
{
    auto [entry, is_new] = objects.try_emplace({origin, depth}, Object{origin, depth});
    auto *global = dyn_cast<GlobalVariable>(origin);
    if (is_new && global && global->hasInitializer())
        merge(contents[&entry->second][ANYWHERE], targets(global->getInitializer()));
    return &entry->second;
}

Objects Memory::targets(Value *pointer)
{
    if (isa<AllocaInst>(pointer) || isa<GlobalVariable>(pointer))
        return {object(pointer, 0)};
    if (isa<Argument>(pointer) && pointer->getType()->isPointerTy())
        return {object(pointer, 1)};
    Objects found = results[pointer];
    if (isa<ConstantExpr>(pointer) || isa<ConstantAggregate>(pointer) || isa<GlobalAlias>(pointer))
        for (Value *operand : cast<User>(pointer)->operands())
            merge(found, targets(operand));
    return found;
}

/* As when a pointer is rounded up. Only within one expression, as a difference is no address. */
Objects Memory::addresses_in(Value *number)
{
    if (auto *address = dyn_cast<PtrToIntOperator>(number))
        return targets(address->getPointerOperand());
    Objects found;
    if (auto *arithmetic = dyn_cast<BinaryOperator>(number))
        for (Value *operand : arithmetic->operands())
            merge(found, addresses_in(operand));
    return found;
}

/* Tells the members of a structure apart. */
int64_t Memory::offset_of(Value *pointer)
{
    APInt offset(64, 0);
    Value *base = pointer->stripAndAccumulateConstantOffsets(layout, offset, true);
    return base == getUnderlyingObject(pointer) && !offset.isNegative() ? offset.getSExtValue()
                                                                        : ANYWHERE;
}

Objects Memory::stored_in(Object *object, int64_t offset)
{
    Objects found;
    for (auto &[at, stored] : contents[object])
        if (offset == ANYWHERE || at == ANYWHERE || at == offset)
            merge(found, stored);
    return found;
}

/* With nothing known to be there, the pointer came from elsewhere. */
Objects Memory::loaded_from(Object *object, int64_t offset)
{
    Objects found = stored_in(object, offset);
    if (object->is_local() && !found.empty())
        return found;
    Object pointee{object->origin, object->depth + 1};
    found.insert(pointee.depth > MAX_DEPTH
                     ? object
                     : &pointees.try_emplace({object, offset}, pointee).first->second);
    return found;
}

Objects Memory::reachable(Objects from)
{
    for (bool changed = true; changed;) {
        changed = false;
        for (Object *object : Objects(from))
            changed |= merge(from, stored_in(object, ANYWHERE));
    }
    return from;
}

bool Memory::propagate(Instruction *instruction)
{
    bool changed = false;
    if (auto *store = dyn_cast<StoreInst>(instruction)) {
        Value *to = store->getPointerOperand();
        int64_t offset = isa<AllocaInst>(getUnderlyingObject(to)) ? offset_of(to) : ANYWHERE;
        if (Objects stored = targets(store->getValueOperand()); !stored.empty())
            for (Object *object : targets(to))
                changed |= merge(contents[object][offset], stored);
    } else if (Transfer transfer = transfer_of(instruction); transfer.to) {
        for (Object *from : transfer.from ? targets(transfer.from) : Objects())
            for (Object *to : targets(transfer.to))
                changed |= merge(contents[to][ANYWHERE], stored_in(from, ANYWHERE));
        changed |= merge(results[instruction], targets(transfer.to));
    } else if (instruction->getType()->isPointerTy() && !isa<AllocaInst>(instruction)) {
        Objects found;
        if (auto *load = dyn_cast<LoadInst>(instruction)) {
            Value *from = load->getPointerOperand();
            bool exact = isa<AllocaInst>(getUnderlyingObject(from));
            for (Object *object : targets(from))
                merge(found, loaded_from(object, object->is_local() && !exact ? ANYWHERE
                                                                              : offset_of(from)));
        } else if (isa<IntToPtrInst>(instruction) &&
                   !(found = addresses_in(instruction->getOperand(0))).empty()) {
        } else {
            for (Value *operand : instruction->operands())
                merge(found, targets(operand));
            /* A callee may return one of its arguments, or something new. */
            if (!isa<GetElementPtrInst, BitCastInst, SelectInst>(instruction) &&
                (found.empty() || !isa<CallBase>(instruction) ||
                 none_of(found, [](Object *each) { return !is_constant(each); })))
                found.insert(object(instruction, 1));
        }
        changed = merge(results[instruction], found);
    }
    return changed;
}

Objects Memory::listed(const Region &region)
{
    Objects found;
    for (Object *args : targets(region.start->getArgOperand(0))) {
        merge(found, stored_in(args, ANYWHERE));
        for (auto &[key, pointee] : pointees)
            if (key.first == args)
                found.insert(&pointee);
    }
    return found;
}

static DIType *without_aliases(DIType *type, bool &is_const)
{
    for (DIDerivedType *alias; (alias = dyn_cast_or_null<DIDerivedType>(type)) &&
                               alias->getTag() != dwarf::DW_TAG_pointer_type;) {
        is_const |= alias->getTag() == dwarf::DW_TAG_const_type;
        type = alias->getBaseType();
    }
    return type;
}

static bool points_to_const(DIType *type)
{
    bool pointer_is_const = false, is_const = false;
    if (auto *pointer = dyn_cast_or_null<DIDerivedType>(without_aliases(type, pointer_is_const)))
        without_aliases(pointer->getBaseType(), is_const);
    return is_const;
}

/* The IR has lost C's const. The debug information has it for variables and defined functions. */
bool is_requirement(Value *callee)
{
    return callee->getName() == "peapods_require_public" ||
           callee->getName() == "peapods_require_listed";
}

bool only_reads(CallBase *call, unsigned index)
{
    if (call->onlyReadsMemory() || call->onlyReadsMemory(index) || call->isByValArgument(index))
        return true;
    Function *callee = call->getCalledFunction();
    if (DISubprogram *definition = callee ? callee->getSubprogram() : nullptr) {
        DITypeRefArray types = definition->getType()->getTypeArray();
        if (types.size() == call->arg_size() + 1 && !callee->hasStructRetAttr() &&
            points_to_const(types[index + 1]))
            return true;
    }
    auto *load = dyn_cast<LoadInst>(getUnderlyingObject(call->getArgOperand(index)));
    if (!load)
        return false;
    if (DbgDeclareInst *declaration = declaration_of(load->getPointerOperand()))
        return points_to_const(declaration->getVariable()->getType());
    return false;
}

static bool is_structure(Object *object)
{
    auto *local = dyn_cast<AllocaInst>(object->origin);
    return object->is_local() && local->getAllocatedType()->isStructTy();
}

void Memory::add_call(CallBase *call, std::vector<Access> &accesses)
{
    Function *callee = call->getCalledFunction();
    for (unsigned i = 0; i < call->arg_size(); i++) {
        Objects passed = targets(call->getArgOperand(i));
        for (Object *object : reachable(passed)) {
            bool is_declared = callee && !callee->isDeclaration() && passed.count(object);
            Doubt doubt = is_structure(object) ? Doubt::None
                          : is_declared        ? Doubt::Some
                                               : Doubt::Much;
            accesses.push_back(
                {object, true, !only_reads(call, i) && !is_constant(object), false, false, doubt});
        }
    }
}

static bool can_write_through(GlobalVariable *pointer)
{
    SmallVector<DIGlobalVariableExpression *> definitions;
    pointer->getDebugInfo(definitions);
    if (definitions.empty())
        return true;
    bool is_const = false;
    DIType *type = definitions[0]->getVariable()->getType();
    auto *plain = dyn_cast_or_null<DIDerivedType>(without_aliases(type, is_const));
    return plain && !points_to_const(type) &&
           !isa_and_nonnull<DISubroutineType>(without_aliases(plain->getBaseType(), is_const));
}

void Memory::add_pointees(GlobalVariable *global, std::vector<Access> &accesses)
{
    if (global->getValueType()->isPointerTy())
        for (Object *pointee : loaded_from(object(global, 0), 0))
            accesses.push_back({pointee, true, can_write_through(global) && !is_constant(pointee),
                                false, false, Doubt::Much});
}

std::vector<Access> Memory::accesses(Instruction *instruction)
{
    std::vector<Access> found;
    auto add = [&](Value *pointer, bool writes, uint64_t size) {
        for (Object *object : targets(pointer)) {
            bool direct = object->depth == 0 && getUnderlyingObject(pointer) == object->origin;
            bool whole = direct && object->is_local() && size >= size_of(object->origin);
            found.push_back({object, !writes, writes, writes && whole, direct, Doubt::None});
        }
    };
    auto *intrinsic = dyn_cast<IntrinsicInst>(instruction);
    if (auto *load = dyn_cast<LoadInst>(instruction)) {
        add(load->getPointerOperand(), false, 0);
    } else if (auto *store = dyn_cast<StoreInst>(instruction)) {
        add(store->getPointerOperand(), true,
            layout.getTypeStoreSize(store->getValueOperand()->getType()));
    } else if (Transfer transfer = transfer_of(instruction); transfer.to) {
        auto *size = dyn_cast<ConstantInt>(transfer.size);
        if (transfer.from)
            add(transfer.from, false, 0);
        add(transfer.to, true, size ? size->getZExtValue() : 0);
    } else if (auto *declaration = dyn_cast<DbgDeclareInst>(instruction)) {
        /* Each time that a declaration is reached, its variable starts afresh. Not a parameter. */
        auto *local = dyn_cast_or_null<AllocaInst>(declaration->getAddress());
        if (local && !declaration->getVariable()->isParameter())
            found.push_back({object(local, 0), false, false, true, true, Doubt::None});
    } else if (intrinsic && intrinsic->isAssumeLikeIntrinsic()) {
    } else if (auto *call = dyn_cast<CallBase>(instruction)) {
        if (marker_of(call) == Marker::None && !is_requirement(call->getCalledOperand()))
            add_call(call, found);
        else if (marker_of(call) == Marker::Start)
            for (Object *object : reachable(targets(call->getArgOperand(0))))
                found.push_back({object, true, false, false, false, Doubt::None});
    } else if (instruction->mayReadOrWriteMemory() || isa<PtrToIntInst>(instruction)) {
        for (Value *operand : instruction->operands())
            for (Object *object : targets(operand))
                found.push_back(
                    {object, true, instruction->mayWriteToMemory(), false, false, Doubt::None});
    }
    return found;
}
