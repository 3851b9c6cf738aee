#include "pass.h"

static StringRef text_of(Value *pointer)
{
    StringRef text;
    getConstantStringInfo(pointer, text);
    return text;
}

StringRef text_of_mark(User *annotation)
{
    return text_of(annotation->getOperand(1));
}

static bool is_mark(User *annotation)
{
    return text_of_mark(annotation) == "Private_Key";
}

std::string place_of_mark(User *annotation)
{
    uint64_t line = cast<ConstantInt>(annotation->getOperand(3))->getZExtValue();
    return (text_of(annotation->getOperand(2)) + ":" + Twine(line)).str();
}

Type *type_of(Value *variable)
{
    auto *local = dyn_cast<AllocaInst>(variable);
    return local ? local->getAllocatedType() : cast<GlobalVariable>(variable)->getValueType();
}

uint64_t size_of(Value *variable)
{
    auto *local = dyn_cast<AllocaInst>(variable);
    Module *module = local ? local->getModule() : cast<GlobalVariable>(variable)->getParent();
    return module->getDataLayout().getTypeAllocSize(type_of(variable));
}

static std::string why_unprotectable(Value *variable)
{
    auto *global = dyn_cast<GlobalVariable>(variable);
    auto *local = dyn_cast<AllocaInst>(variable);
    if (!global && !local)
        return "only a variable can be marked, and not one that is passed or returned by value";
    std::string name = "marked variable " + name_of(variable);
    if (global && global->isConstant())
        return name + " is const, so it cannot be encrypted in place";
    if (global && (global->isThreadLocal() || global->hasSection() || global->isWeakForLinker()))
        return name + " cannot be thread-local, weak, common or in a section of its own";
    if (local && !local->isStaticAlloca())
        return name + " has a variable length: list it in the region's peapods_args";
    Type *element = type_of(variable);
    while (element->isArrayTy())
        element = element->getArrayElementType();
    if (element->isPointerTy())
        return name + " is a pointer: list what it points to in the region's peapods_args";
    if (size_of(variable) > PEAPODS_MAX_SIZE)
        return name + " has more than " + std::to_string(PEAPODS_MAX_SIZE) + " bytes";
    return "";
}

static bool writes_constant(Instruction *instruction, AllocaInst *local)
{
    if (auto *store = dyn_cast<StoreInst>(instruction))
        return getUnderlyingObject(store->getPointerOperand()) == local &&
               isa<Constant>(store->getValueOperand());
    auto *call = dyn_cast<MemIntrinsic>(instruction);
    if (!call || getUnderlyingObject(call->getDest()) != local)
        return false;
    auto *source = dyn_cast<GlobalVariable>(getUnderlyingObject(call->getArgOperand(1)));
    return isa<ConstantInt>(call->getArgOperand(1)) || (source && source->isConstant());
}

static void add_local(Marks &marks, AllocaInst *local, CallInst *annotation)
{
    marks.locals[local] = annotation;
    for (Instruction *next = annotation->getNextNode(); next; next = next->getNextNode()) {
        if (writes_constant(next, local))
            marks.initialisers.insert(next);
        else if (!isa<CastInst>(next) && !isa<GetElementPtrInst>(next))
            break;
    }
}

static void add_mark(Marks &marks, User *annotation, Refusals &refusals)
{
    Value *variable = annotation->getOperand(0)->stripPointerCasts();
    if (std::string why = why_unprotectable(variable); !why.empty())
        refusals.add(place_of_mark(annotation), why);
    else if (auto *local = dyn_cast<AllocaInst>(variable))
        add_local(marks, local, cast<CallInst>(annotation));
    else
        marks.globals.insert(cast<GlobalVariable>(variable));
}

Marks find_marked_globals(Module &module, Refusals &refusals)
{
    Marks marks;
    if (GlobalVariable *table = module.getNamedGlobal("llvm.global.annotations"))
        for (Value *entry : table->getInitializer()->operands())
            if (is_mark(cast<User>(entry)))
                add_mark(marks, cast<User>(entry), refusals);
    return marks;
}

void find_marked_locals(Function &function, Marks &marks, Refusals &refusals)
{
    for (Instruction &instruction : instructions(function)) {
        auto *call = dyn_cast<IntrinsicInst>(&instruction);
        Intrinsic::ID id = call ? call->getIntrinsicID() : Intrinsic::not_intrinsic;
        if (id == Intrinsic::var_annotation && is_mark(call))
            add_mark(marks, call, refusals);
        if (id == Intrinsic::ptr_annotation && is_mark(call))
            refusals.add(place_of_mark(call), "a member cannot be marked: mark the variable");
    }
}

bool Marks::has(Value *variable) const
{
    return globals.count(dyn_cast<GlobalVariable>(variable)) ||
           locals.count(dyn_cast<AllocaInst>(variable));
}
