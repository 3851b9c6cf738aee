#include <llvm/Transforms/Utils/ModuleUtils.h>

#include "pass.h"

static const Align BLOCK(16);

PointerType *byte_pointer(LLVMContext &context)
{
    return PointerType::getUnqual(Type::getInt8Ty(context));
}

static Type *seal_type(LLVMContext &context)
{
    return ArrayType::get(Type::getInt8Ty(context), sizeof(peapods_seal));
}

static StructType *piece_type(LLVMContext &context)
{
    return StructType::get(byte_pointer(context), Type::getInt64Ty(context), seal_type(context));
}

static FunctionCallee run_function(Module &module)
{
    LLVMContext &context = module.getContext();
    Type *pointer = byte_pointer(context);
    return module.getOrInsertFunction("peapods_run_v2", Type::getInt32Ty(context), pointer, pointer,
                                      pointer, pointer);
}

static GlobalVariable *emit_into(Module &module, const char *section, Constant *value,
                                 GlobalVariable *before = nullptr)
{
    auto *global = new GlobalVariable(module, value->getType(), false, GlobalValue::PrivateLinkage,
                                      value, section, before);
    global->setSection(section);
    global->setAlignment(BLOCK);
    appendToUsed(module, global);
    return global;
}

Constant *emit_text(Module &module, const std::string &text)
{
    return IRBuilder<>(module.getContext()).CreateGlobalStringPtr(text, "", 0, &module);
}

GlobalVariable *emit_record(Module &module, const char *section, ArrayRef<Constant *> pointers)
{
    return emit_into(module, section, ConstantStruct::getAnon(pointers));
}

void emit_globals(Module &module, const Marks &marks)
{
    if (marks.globals.empty())
        return;
    LLVMContext &context = module.getContext();
    StructType *type = piece_type(context);
    /* The link check must not take a pointer just past a neighbour for a use of marked data. */
    Constant *gap = Constant::getNullValue(ArrayType::get(Type::getInt8Ty(context), 64));
    emit_into(module, "peapods_data", gap, &*module.global_begin());
    for (GlobalVariable *global : marks.globals) {
        global->setSection("peapods_data");
        global->setAlignment(std::max(BLOCK, global->getAlign().valueOrOne()));
        emit_into(module, "peapods_pieces",
                  ConstantStruct::get(type,
                                      ConstantExpr::getPointerCast(global, byte_pointer(context)),
                                      ConstantInt::get(type->getElementType(1), size_of(global)),
                                      Constant::getNullValue(type->getElementType(2))));
    }
    emit_into(module, "peapods_data", gap);
    /* Brings in the runtime, which seals them, even if no file has a region. */
    emit_record(module, "peapods_runtime", {cast<Constant>(run_function(module).getCallee())});
}

void emit_requirement(CallInst *annotation)
{
    Module &module = *annotation->getModule();
    IRBuilder<> builder(annotation);
    builder.CreateCall(module.getOrInsertFunction("peapods_require_region_v1", builder.getVoidTy(),
                                                  byte_pointer(module.getContext())),
                       emit_text(module, place_of(annotation)));
}

Value *emit_seals(Function &function, size_t count)
{
    IRBuilder<> builder(&function.getEntryBlock().front());
    AllocaInst *seals =
        builder.CreateAlloca(seal_type(function.getContext()), builder.getInt32(count));
    seals->setAlignment(BLOCK);
    return seals;
}

/* Marks the local as not yet sealed, so that the next transaction initialises it. */
void emit_reset(IRBuilder<> &builder, Value *seals, size_t index, AllocaInst *local)
{
    local->setAlignment(std::max(BLOCK, local->getAlign()));
    builder.CreateMemSet(builder.CreateConstGEP1_32(seal_type(builder.getContext()), seals, index),
                         builder.getInt8(0), sizeof(peapods_seal), BLOCK);
}

Function *emit_initialiser(const Marks &marks, AllocaInst *local)
{
    Module &module = *local->getModule();
    IRBuilder<> builder(module.getContext());
    Function *function = nullptr;
    for (Instruction *next = marks.locals.lookup(local); next; next = next->getNextNode()) {
        if (!marks.initialisers.count(next))
            continue;
        unsigned destination = isa<StoreInst>(next) ? StoreInst::getPointerOperandIndex() : 0;
        Value *pointer = next->getOperand(destination);
        APInt offset(64, 0);
        if (pointer->stripAndAccumulateConstantOffsets(module.getDataLayout(), offset, true) !=
            local)
            continue;
        if (!function) {
            Type *bytes = byte_pointer(module.getContext());
            function = Function::Create(FunctionType::get(builder.getVoidTy(), {bytes}, false),
                                        GlobalValue::InternalLinkage, "peapods.initialise", module);
            builder.SetInsertPoint(BasicBlock::Create(module.getContext(), "", function));
        }
        Value *place =
            builder.CreateGEP(builder.getInt8Ty(), function->getArg(0), builder.getInt(offset));
        Instruction *copy = next->clone();
        copy->setOperand(destination, builder.CreatePointerCast(place, pointer->getType()));
        builder.Insert(copy)->setDebugLoc({});
    }
    if (function)
        builder.CreateRetVoid();
    return function;
}

static Constant *emit_slots(Module &module, ArrayRef<Slot> slots, Constant *function)
{
    PointerType *pointer = byte_pointer(module.getContext());
    Type *number = Type::getInt64Ty(module.getContext());
    StructType *type = StructType::get(number, number, pointer, pointer);
    std::vector<Constant *> rows;
    for (const Slot &slot : slots)
        rows.push_back(ConstantStruct::get(
            type, ConstantInt::get(number, size_of(slot.local)),
            ConstantInt::get(number, slot.kind), function,
            slot.initialiser ? ConstantExpr::getPointerCast(slot.initialiser, pointer)
                             : ConstantPointerNull::get(pointer)));
    Constant *table = ConstantArray::get(ArrayType::get(type, rows.size()), rows);
    return new GlobalVariable(module, table->getType(), true, GlobalValue::PrivateLinkage, table,
                              "peapods.slots");
}

Value *emit_run(IRBuilder<> &builder, Function *step, ArrayRef<Slot> slots, Value *seals,
                Constant *function, CallInst *start)
{
    Module &module = *step->getParent();
    Type *pointer = byte_pointer(module.getContext());
    auto bytes = [&](Value *value) { return builder.CreatePointerCast(value, pointer); };
    Value *frame = IRBuilder<>(&start->getFunction()->getEntryBlock().front())
                       .CreateAlloca(pointer, builder.getInt32(slots.size()));
    for (size_t i = 0; i < slots.size(); i++)
        builder.CreateStore(bytes(slots[i].local), builder.CreateConstGEP1_32(pointer, frame, i));
    Value *region =
        emit_record(module, "peapods_regions",
                    {step, emit_text(module, place_of(start)), emit_slots(module, slots, function),
                     builder.getInt64(slots.size())});
    return builder.CreateCall(run_function(module), {bytes(region), bytes(frame), bytes(seals),
                                                     bytes(start->getArgOperand(0))});
}
