/* A marked function keeps its name and becomes a stub, so that its callers need no change. */
#include <llvm/Support/xxhash.h>

#include "split.h"

namespace micron
{

/* Where the result and the arguments of a call lie, without padding. */
class Frame
{
  public:
    uint64_t result_size = 0, size = 0;

    explicit Frame(Function &function)
        : function(function), layout(function.getParent()->getDataLayout())
    {
        if (!function.getReturnType()->isVoidTy())
            result_size = size = layout.getTypeStoreSize(stored(function.getReturnType()));
        for (Argument &argument : function.args()) {
            offsets.push_back(size);
            Type *pointee = by_value(argument);
            size += layout.getTypeStoreSize(pointee ? pointee : stored(argument.getType()));
            if (argument.hasStructRetAttr())
                result_size = size;
        }
    }

    uint64_t offset_of(unsigned argument) const
    {
        return offsets[argument];
    }

    /* The type of a structure that is passed or returned by value, but in memory. */
    static Type *by_value(Argument &argument)
    {
        return argument.hasStructRetAttr() ? argument.getParamStructRetType()
                                           : argument.getParamByValType();
    }

    void store(IRBuilder<> &builder, Value *frame, uint64_t offset, Value *value) const
    {
        Type *type = stored(value->getType());
        builder.CreateAlignedStore(builder.CreateZExtOrBitCast(value, type),
                                   place(builder, frame, offset, type), Align(1));
    }

    Value *load(IRBuilder<> &builder, Value *frame, uint64_t offset, Type *wanted) const
    {
        Type *type = stored(wanted);
        Value *value =
            builder.CreateAlignedLoad(type, place(builder, frame, offset, type), Align(1));
        return type == wanted ? value : builder.CreateIsNotNull(value);
    }

    void copy(IRBuilder<> &builder, Value *frame, Argument &argument, Value *structure,
              bool into_frame) const
    {
        Value *part = place(builder, frame, offsets[argument.getArgNo()], builder.getInt8Ty());
        builder.CreateMemCpy(into_frame ? part : structure, Align(1), into_frame ? structure : part,
                             Align(1), layout.getTypeStoreSize(by_value(argument)));
    }

    std::vector<Value *> load_arguments(IRBuilder<> &builder, Value *frame) const
    {
        std::vector<Value *> values;
        for (Argument &argument : function.args()) {
            if (Type *type = by_value(argument)) {
                AllocaInst *structure = builder.CreateAlloca(type);
                structure->setAlignment(argument.getParamAlign().valueOrOne());
                copy(builder, frame, argument, structure, false);
                values.push_back(structure);
            } else {
                values.push_back(
                    load(builder, frame, offsets[argument.getArgNo()], argument.getType()));
            }
        }
        return values;
    }

  private:
    Function &function;
    const DataLayout &layout;
    std::vector<uint64_t> offsets;

    /* A caller may put any byte in the place of a bool. */
    static Type *stored(Type *type)
    {
        return type->isIntegerTy(1) ? Type::getInt8Ty(type->getContext()) : type;
    }

    static Value *place(IRBuilder<> &builder, Value *frame, uint64_t offset, Type *type)
    {
        return builder.CreatePointerCast(
            builder.CreateConstGEP1_64(builder.getInt8Ty(), frame, offset),
            PointerType::getUnqual(type));
    }
};

/* With the features of the marked function, so that vectors are passed in the same way. */
static AttrBuilder machine_attributes(Function &function)
{
    AttrBuilder kept(function.getContext());
    for (Attribute attribute : function.getAttributes().getFnAttrs())
        if (attribute.isStringAttribute() || attribute.hasAttribute(Attribute::UWTable))
            kept.addAttribute(attribute);
    return kept;
}

static Function *new_thunk(Function &body, Type *result, const Twine &role, IRBuilder<> &builder)
{
    auto *type = FunctionType::get(result, {byte_pointer(body.getContext())}, false);
    Function *thunk =
        Function::Create(type, Function::InternalLinkage, body.getName() + role, body.getParent());
    thunk->addFnAttrs(machine_attributes(body));
    builder.SetInsertPoint(BasicBlock::Create(body.getContext(), "", thunk));
    return thunk;
}

static CallInst *call_as_declared(IRBuilder<> &builder, Function &callee, ArrayRef<Value *> values)
{
    CallInst *call = builder.CreateCall(&callee, values);
    call->setCallingConv(callee.getCallingConv());
    call->setAttributes(callee.getAttributes().removeFnAttributes(callee.getContext()));
    return call;
}

static Function *emit_invoker(Function &body, const Frame &frame)
{
    IRBuilder<> builder(body.getContext());
    Function *thunk = new_thunk(body, builder.getVoidTy(), ".invoke", builder);
    std::vector<Value *> values = frame.load_arguments(builder, thunk->getArg(0));
    CallInst *result = call_as_declared(builder, body, values);
    result->addFnAttr(Attribute::NoInline); /* it would lose its lines */
    if (!result->getType()->isVoidTy())
        frame.store(builder, thunk->getArg(0), 0, result);
    if (body.hasStructRetAttr())
        frame.copy(builder, thunk->getArg(0), *body.getArg(0), values[0], true);
    builder.CreateRetVoid();
    return thunk;
}

static Function *emit_measure(Function &body, const Frame &frame, const Buffer &buffer)
{
    IRBuilder<> builder(body.getContext());
    Function *thunk = new_thunk(body, builder.getInt64Ty(), ".measure", builder);
    std::vector<Value *> values = frame.load_arguments(builder, thunk->getArg(0));
    values.erase(values.begin(), values.begin() + body.hasStructRetAttr());
    Value *largest = builder.getInt64(0);
    for (auto [flow, size] : buffer.sizes)
        largest = builder.CreateBinaryIntrinsic(Intrinsic::umax, largest,
                                                call_as_declared(builder, *size, values));
    builder.CreateRet(largest);
    return thunk;
}

static Constant *new_constant(Module &module, ArrayRef<Constant *> words, const Twine &name)
{
    Constant *value = ConstantStruct::getAnon(module.getContext(), words);
    auto *global = new GlobalVariable(module, value->getType(), true, GlobalValue::InternalLinkage,
                                      value, name);
    global->setAlignment(Align(8));
    return global;
}

static Constant *emit_entry(Function &stub, Function &body, const Frame &frame,
                            const Marked &marked)
{
    Module &module = *body.getParent();
    IRBuilder<> builder(module.getContext());
    std::vector<Constant *> buffers;
    for (auto &[number, buffer] : marked.buffers) {
        buffers.push_back(builder.getInt64(buffer.flow));
        buffers.push_back(builder.getInt64(frame.offset_of(number)));
        buffers.push_back(buffer.is_string ? static_cast<Constant *>(builder.getInt64(0))
                                           : emit_measure(body, frame, buffer));
    }
    return new_constant(module,
                        {emit_text(module, stub.getName().str()), emit_invoker(body, frame),
                         builder.getInt64(frame.result_size), builder.getInt64(frame.size),
                         builder.getInt64(marked.buffers.size()),
                         new_constant(module, buffers, body.getName() + ".buffers")},
                        entry_name(stub));
}

/* The link step finds the entry by this symbol, and static functions may share a name. */
std::string entry_name(const Function &function)
{
    DISubprogram *source = function.getSubprogram();
    std::string identity = source->getUnit()->getDirectory().str() + "\n" +
                           function.getParent()->getSourceFileName() + "\n" +
                           function.getName().str() + "\n" + micron_of(function).str();
    return "micron.entry." + utohexstr(xxHash64(identity));
}

static Function &move_body(Function &function)
{
    Function *body = Function::Create(function.getFunctionType(), Function::InternalLinkage,
                                      function.getName() + ".micron", function.getParent());
    body->setAttributes(function.getAttributes());
    body->setCallingConv(function.getCallingConv());
    body->removeFnAttr(Attribute::AlwaysInline);
    if (function.hasPersonalityFn())
        body->setPersonalityFn(function.getPersonalityFn());
    while (!function.empty()) {
        BasicBlock &block = function.front();
        BlockAddress *label = BlockAddress::lookup(&block);
        block.removeFromParent();
        block.insertInto(body);
        if (label) {
            label->replaceAllUsesWith(BlockAddress::get(body, &block));
            label->destroyConstant();
        }
    }
    for (Argument &argument : function.args())
        argument.replaceAllUsesWith(body->getArg(argument.getArgNo()));
    return *body;
}

void replace_by_stub(Function &function, const Marked &marked)
{
    LLVMContext &context = function.getContext();
    Function &body = move_body(function);
    Frame frame(body);
    Constant *entry = emit_entry(function, body, frame, marked);
    DISubprogram *source = function.getSubprogram();
    function.setSubprogram(nullptr);
    body.setSubprogram(source);
    function.setSection("");
    function.setAttributes(function.getAttributes().removeFnAttributes(context).addFnAttributes(
        context, machine_attributes(body)));

    IRBuilder<> builder(BasicBlock::Create(context, "", &function));
    Type *pointer = byte_pointer(context);
    Value *bytes = builder.CreatePointerCast(
        builder.CreateAlloca(ArrayType::get(builder.getInt8Ty(), frame.size)), pointer);
    builder.CreateMemSet(bytes, builder.getInt8(0), frame.size, Align(1));
    for (Argument &argument : function.args())
        if (argument.hasByValAttr())
            frame.copy(builder, bytes, argument, &argument, true);
        else if (!argument.hasStructRetAttr())
            frame.store(builder, bytes, frame.offset_of(argument.getArgNo()), &argument);
    FunctionCallee call = function.getParent()->getOrInsertFunction(
        "micron_call_v1", builder.getVoidTy(), pointer, pointer);
    builder.CreateCall(call, {builder.CreatePointerCast(entry, pointer), bytes});
    if (function.hasStructRetAttr())
        frame.copy(builder, bytes, *function.getArg(0), function.getArg(0), false);
    if (function.getReturnType()->isVoidTy())
        builder.CreateRetVoid();
    else
        builder.CreateRet(frame.load(builder, bytes, 0, function.getReturnType()));
}

/* Whether the operation has wrapped around, or null if it is of another kind. */
static Value *has_wrapped(IRBuilder<> &builder, BinaryOperator &operation)
{
    Value *left = operation.getOperand(0), *right = operation.getOperand(1);
    bool adds = operation.getOpcode() == Instruction::Add;
    if (operation.getOpcode() == Instruction::Shl)
        return builder.CreateICmpNE(builder.CreateLShr(builder.CreateShl(left, right), right),
                                    left);
    if (!adds && operation.getOpcode() != Instruction::Mul)
        return nullptr;
    Intrinsic::ID checked =
        operation.hasNoSignedWrap()
            ? (adds ? Intrinsic::sadd_with_overflow : Intrinsic::smul_with_overflow)
            : (adds ? Intrinsic::uadd_with_overflow : Intrinsic::umul_with_overflow);
    return builder.CreateExtractValue(builder.CreateBinaryIntrinsic(checked, left, right), 1);
}

/* `count * sizeof(int)` must not come out small for a huge count. It becomes too large instead. */
void refuse_overflow(Function &size)
{
    std::vector<Instruction *> written;
    for (Instruction &instruction : instructions(size))
        written.push_back(&instruction);
    IRBuilder<> builder(written.front());
    Value *flag = builder.CreateAlloca(builder.getInt1Ty());
    builder.CreateStore(builder.getFalse(), flag);
    for (Instruction *instruction : written) {
        builder.SetInsertPoint(instruction);
        auto so_far = [&] { return builder.CreateLoad(builder.getInt1Ty(), flag); };
        if (auto *operation = dyn_cast<BinaryOperator>(instruction)) {
            if (Value *wrapped = has_wrapped(builder, *operation))
                builder.CreateStore(builder.CreateOr(wrapped, so_far()), flag);
            operation->dropPoisonGeneratingFlags();
        } else if (isa<ReturnInst>(instruction)) {
            instruction->setOperand(0, builder.CreateSelect(so_far(), builder.getInt64(UINT64_MAX),
                                                            instruction->getOperand(0)));
        }
    }
}

} /* namespace micron */
