#include <llvm/Analysis/ValueTracking.h>

#include "split.h"

namespace micron
{

static bool is_pointer(DIType *type)
{
    return type && type->getTag() == dwarf::DW_TAG_pointer_type;
}

/* Looks through typedefs and qualifiers. Null is void. */
static DIType *bare(DIType *type, bool *is_const = nullptr)
{
    while (isa_and_nonnull<DIDerivedType>(type) && !is_pointer(type)) {
        if (is_const && type->getTag() == dwarf::DW_TAG_const_type)
            *is_const = true;
        type = cast<DIDerivedType>(type)->getBaseType();
    }
    return type;
}

static bool holds_pointer(DIType *type)
{
    auto *composite = dyn_cast_or_null<DICompositeType>(type = bare(type));
    if (!composite)
        return is_pointer(type);
    if (composite->getTag() == dwarf::DW_TAG_array_type)
        return holds_pointer(composite->getBaseType());
    return any_of(composite->getElements(),
                  [](DINode *member) { return holds_pointer(dyn_cast<DIType>(member)); });
}

/* As is `sizeof pointer`, or a count of elements. */
static bool is_less_than_one(DIType *element, Function *size)
{
    auto *end = size ? dyn_cast<ReturnInst>(size->back().getTerminator()) : nullptr;
    auto *bytes = end ? dyn_cast<ConstantInt>(end->getReturnValue()) : nullptr;
    return element && bytes && !bytes->isZero() &&
           bytes->getZExtValue() < element->getSizeInBits() / 8;
}

static std::string why_not_a_buffer(DIType *pointer, const Buffer *buffer)
{
    bool is_const = false;
    DIType *target = bare(cast<DIDerivedType>(pointer)->getBaseType(), &is_const);
    if (isa_and_nonnull<DISubroutineType>(target))
        return "is a function pointer, which cannot cross: call the function by its name";
    if (holds_pointer(target))
        return "points to data with a pointer in it, which cannot cross: pass the parts";
    if (target && target->isForwardDecl())
        return "points to an incomplete type, which cannot cross: keep the object in the micron";
    if (!buffer)
        return "is an unmarked pointer: put MICRON_STRING, MICRON_IN(size) or MICRON_OUT(size) "
               "before it";
    if (buffer->is_string && !buffer->sizes.empty())
        return "has both MICRON_STRING and a size";
    if (buffer->is_string &&
        !(isa_and_nonnull<DIBasicType>(target) && target->getSizeInBits() == 8))
        return "is marked MICRON_STRING, but does not point to characters";
    if (buffer->flow & MICRON_FLOWS_OUT && is_const)
        return "is marked MICRON_OUT, but points to const";
    if (!buffer->is_string &&
        all_of(buffer->sizes, [&](auto size) { return is_less_than_one(target, size.second); }))
        return "has a size that is less than what it points to: a size counts bytes";
    return "";
}

Argument *argument_in(Value *variable)
{
    for (User *user : variable->users())
        if (auto *store = dyn_cast<StoreInst>(user))
            if (store->getPointerOperand() == variable && isa<Argument>(store->getValueOperand()) &&
                store->getParent()->isEntryBlock())
                if (DbgDeclareInst *declaration = declaration_of(variable))
                    if (declaration->getVariable()->isParameter())
                        return cast<Argument>(store->getValueOperand());
    return nullptr;
}

static void check_parameter(DbgDeclareInst *declaration, const Marked &marked, Refusals &refusals)
{
    DIType *type = bare(declaration->getVariable()->getType());
    std::string why;
    if (is_pointer(type)) {
        Argument *argument = argument_in(declaration->getAddress());
        auto found = argument ? marked.buffers.find(argument->getArgNo()) : marked.buffers.end();
        why = why_not_a_buffer(type, found == marked.buffers.end() ? nullptr : &found->second);
    } else if (holds_pointer(type)) {
        why = "has a pointer in it, which cannot cross: pass the parts";
    }
    if (!why.empty())
        refusals.add(declaration, "the parameter '" + declaration->getVariable()->getName() +
                                      "' of '" + declaration->getFunction()->getName() + "' " +
                                      why);
}

/* Only a warning, as the global may be used during the call alone. */
static void warn_if_kept(Argument &argument)
{
    for (Effect effect : effects_on(&argument))
        if (auto *store = dyn_cast<StoreInst>(effect.at); store && effect.kind == Effect::Escapes)
            if (isa<GlobalVariable>(getUnderlyingObject(store->getPointerOperand())))
                errs() << ::place_of(store) << ": warning: '" << argument.getParent()->getName()
                       << "' keeps a pointer to a copy that is wiped when it returns: keep the "
                          "content instead\n";
}

/* A size takes the same arguments, less the place for a large result. */
static bool takes_the_same(const Function &function, const Function &size)
{
    auto types = function.getFunctionType()->params().drop_front(function.hasStructRetAttr());
    return types == size.getFunctionType()->params();
}

void check_signature(Function &function, const Marked &marked, Refusals &refusals)
{
    auto refuse = [&](const Twine &why) {
        refusals.add(place_of(function), "'" + function.getName() + "' " + why);
    };
    size_t earlier = refusals.seen.size();
    if (!function.getSubprogram())
        return refuse("has no debug information, from which its parameters are read");
    if (function.getName() == "main")
        refuse("cannot be in a micron: mark the functions that it calls");
    if (function.isVarArg())
        refuse("has variable arguments, which cannot cross");
    if (marked.buffers.size() > MICRON_MAX_BUFFERS)
        refuse("has more than " + Twine(MICRON_MAX_BUFFERS) + " pointers");
    auto types = function.getSubprogram()->getType()->getTypeArray();
    if (types.size() && holds_pointer(types[0]))
        refuse("returns a pointer, which cannot cross: fill a MICRON_OUT parameter");
    for (Instruction &instruction : instructions(function))
        if (auto *declaration = dyn_cast<DbgDeclareInst>(&instruction))
            if (declaration->getVariable()->isParameter())
                check_parameter(declaration, marked, refusals);
    if (refusals.seen.size() > earlier)
        return;
    for (Argument &argument : function.args())
        if (argument.getType()->isPointerTy() && !argument.hasByValAttr() &&
            !argument.hasStructRetAttr() && !marked.buffers.count(argument.getArgNo()))
            refuse("is passed a pointer that has no mark");
    for (auto &[number, buffer] : marked.buffers)
        for (auto [flow, size] : buffer.sizes)
            if (size && !takes_the_same(function, *size))
                refuse("has too many structures by value beside its sizes: pass one by pointer");
    for (auto &[number, buffer] : marked.buffers)
        warn_if_kept(*function.getArg(number));
}

} /* namespace micron */
