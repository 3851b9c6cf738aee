#include "split.h"

namespace micron
{

/* The C library's functions whose result points into an argument. */
static bool returns_into_argument(const Function &callee)
{
    static const std::set<StringRef> names = {"bsearch",   "index",   "memchr",     "memmem",
                                              "memrchr",   "rindex",  "strcasestr", "strchr",
                                              "strchrnul", "strpbrk", "strrchr",    "strstr"};
    return names.count(callee.getName());
}

/* strtol and its like store a pointer into their text, if they are given a place for it. */
static bool stores_end_of_number(CallBase &call, const Function &callee)
{
    StringRef name = callee.getName();
    name.consume_front("__isoc23_");
    return name.take_front(5) == "strto" && call.arg_size() > 1 &&
           !isa<ConstantPointerNull>(call.getArgOperand(1));
}

/* A local that is only ever assigned and read, by its name. */
static bool is_plain_variable(Value *place)
{
    return isa<AllocaInst>(place) && all_of(place->uses(), [](Use &use) {
               return isa<LoadInst>(use.getUser()) ||
                      (isa<StoreInst>(use.getUser()) && use.getOperandNo() == 1);
           });
}

static bool only_measures_distance(Value *number)
{
    return all_of(number->users(), [](User *user) {
        auto *difference = dyn_cast<Operator>(user);
        return isa<ICmpInst>(user) || (difference && difference->getOpcode() == Instruction::Sub &&
                                       isa<PtrToIntOperator>(user->getOperand(0)) &&
                                       isa<PtrToIntOperator>(user->getOperand(1)));
    });
}

class Follower
{
  public:
    std::vector<Effect> effects;

    void follow(Value *address)
    {
        if (seen.insert(address).second)
            for (Use &use : address->uses())
                follow_use(use);
    }

  private:
    std::set<Value *> seen;

    void follow_use(Use &use)
    {
        User *user = use.getUser();
        auto *at = dyn_cast<Instruction>(user);
        if (isa<PtrToIntOperator>(user) && only_measures_distance(user))
            return;
        if (isa<ConstantExpr, GlobalAlias, GetElementPtrInst, BitCastInst, PHINode, SelectInst>(
                user))
            follow(user);
        else if (!at || isa<LoadInst, ICmpInst>(user)) /* an initialiser is a fact of its own */
            return;
        else if (auto *call = dyn_cast<CallBase>(user))
            follow_call(*call, use);
        else if (isa<StoreInst>(user) && use.getOperandNo() == 0)
            follow_store(cast<StoreInst>(user));
        else if (isa<StoreInst, AtomicRMWInst, AtomicCmpXchgInst>(user))
            effects.push_back({at, Effect::Writes});
        else
            effects.push_back({at, Effect::Escapes});
    }

    void follow_store(StoreInst *store)
    {
        if (!is_plain_variable(store->getPointerOperand()))
            return effects.push_back({store, Effect::Escapes});
        for (User *user : store->getPointerOperand()->users())
            if (isa<LoadInst>(user))
                follow(user);
    }

    void follow_call(CallBase &call, Use &use)
    {
        if (!call.isArgOperand(&use))
            return;
        unsigned number = call.getArgOperandNo(&use);
        auto *callee = dyn_cast<Function>(call.getCalledOperand()->stripPointerCastsAndAliases());
        if (isa<MemIntrinsic>(call) || call.paramHasAttr(number, Attribute::StructRet)) {
            if (number == 0)
                effects.push_back({&call, Effect::Writes});
        } else if (callee && (callee->isIntrinsic() || callee->doesNotAccessMemory()) &&
                   call.getType()->isPointerTy()) {
            follow(&call); /* such as the address of a thread-local variable */
        } else if (!callee || (number == 0 && stores_end_of_number(call, *callee))) {
            effects.push_back({&call, Effect::Escapes});
        } else if (!call.isByValArgument(number) && !callee->doesNotAccessMemory()) {
            effects.push_back({&call, Effect::Passes, callee, number});
            if (returns_into_argument(*callee))
                follow(&call);
        }
    }
};

std::vector<Effect> effects_on(Value *address)
{
    Follower follower;
    follower.follow(address);
    return follower.effects;
}

} /* namespace micron */
