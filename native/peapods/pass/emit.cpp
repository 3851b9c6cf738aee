#include <llvm/Transforms/Utils/ModuleUtils.h>

#include "pass.h"

static const Align BLOCK(16);

PointerType *byte_pointer(LLVMContext &context)
{
    return PointerType::getUnqual(Type::getInt8Ty(context));
}

static StructType *piece_type(LLVMContext &context)
{
    return StructType::get(byte_pointer(context), Type::getInt64Ty(context),
                           ArrayType::get(Type::getInt8Ty(context), sizeof(peapods_piece::seal)));
}

static FunctionCallee run_function(Module &module)
{
    LLVMContext &context = module.getContext();
    Type *pointer = byte_pointer(context);
    return module.getOrInsertFunction("peapods_run_v1", Type::getInt32Ty(context), pointer, pointer,
                                      pointer, Type::getInt64Ty(context), pointer);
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

Value *emit_pieces(Function &function, size_t count)
{
    IRBuilder<> builder(&function.getEntryBlock().front());
    AllocaInst *pieces =
        builder.CreateAlloca(piece_type(function.getContext()), builder.getInt32(count));
    pieces->setAlignment(BLOCK);
    return pieces;
}

/* Makes the local all zeros and not yet sealed. */
void emit_reset(IRBuilder<> &builder, Value *pieces, size_t index, AllocaInst *local)
{
    StructType *type = piece_type(builder.getContext());
    Value *piece = builder.CreateConstGEP1_32(type, pieces, index);
    local->setAlignment(std::max(BLOCK, local->getAlign()));
    builder.CreateMemSet(local, builder.getInt8(0), size_of(local), BLOCK);
    builder.CreateMemSet(piece, builder.getInt8(0), sizeof(peapods_piece), BLOCK);
    builder.CreateStore(builder.CreatePointerCast(local, type->getElementType(0)),
                        builder.CreateStructGEP(type, piece, 0));
    builder.CreateStore(builder.getInt64(size_of(local)), builder.CreateStructGEP(type, piece, 1));
}

Value *emit_run(IRBuilder<> &builder, Function *step, ArrayRef<Value *> frame, Value *pieces,
                size_t count, CallInst *start)
{
    Module &module = *step->getParent();
    Type *pointer = byte_pointer(module.getContext());
    auto bytes = [&](Value *value) { return builder.CreatePointerCast(value, pointer); };
    Value *slots = IRBuilder<>(&start->getFunction()->getEntryBlock().front())
                       .CreateAlloca(pointer, builder.getInt32(frame.size()));
    for (size_t i = 0; i < frame.size(); i++)
        builder.CreateStore(bytes(frame[i]), builder.CreateConstGEP1_32(pointer, slots, i));
    Value *region =
        emit_record(module, "peapods_regions", {step, emit_text(module, place_of(start))});
    return builder.CreateCall(run_function(module),
                              {bytes(region), bytes(slots), bytes(pieces), builder.getInt64(count),
                               bytes(start->getArgOperand(0))});
}
