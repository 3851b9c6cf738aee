#include "pass.h"

static bool has_stand_in(Function *function)
{
#define STAND_IN(name) #name,
    static const std::set<StringRef> names = {
#include "../library.def"
    };
    return names.count(function->getName());
}

static bool is_only_read(Use &address)
{
    User *user = address.getUser();
    if (isa<GetElementPtrInst, BitCastInst>(user))
        return all_of(user->uses(), is_only_read);
    auto *call = dyn_cast<CallBase>(user);
    return isa<LoadInst>(user) ||
           (call && call->isArgOperand(&address) && only_reads(call, address.getOperandNo()));
}

static void visit(Value *value, bool may_write, std::set<Value *> &seen, Reach &reach)
{
    if (auto *global = dyn_cast<GlobalVariable>(value); global && !global->isConstant()) {
        reach.used.insert(global);
        if (may_write)
            reach.written.insert(global);
    }
    if (!isa<Constant>(value) || isa<ConstantData>(value) ||
        (isa<GlobalValue>(value) && !seen.insert(value).second))
        return;
    for (Value *operand : cast<User>(value)->operands())
        visit(operand, may_write || isa<GlobalVariable>(value), seen, reach);
    auto *function = dyn_cast<Function>(value);
    if (!function)
        return;
    reach.unknown |= function->isDeclaration() && !function->isIntrinsic() &&
                     !has_stand_in(function) && !is_requirement(function);
    for (Instruction &instruction : instructions(function)) {
        auto *call = dyn_cast<CallBase>(&instruction);
        reach.unknown |= call && call->isIndirectCall();
        for (Use &operand : instruction.operands())
            if (isa<Constant>(operand))
                visit(operand, !is_only_read(operand), seen, reach);
    }
}

Reach reach_of(Value *callee)
{
    Reach reach;
    std::set<Value *> seen;
    reach.unknown = !isa<Function, InlineAsm>(callee);
    visit(callee, false, seen, reach);
    return reach;
}
