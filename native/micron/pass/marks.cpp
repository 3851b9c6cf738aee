#include "split.h"

namespace micron
{

constexpr StringLiteral SECTION = ".text.micron.", SIZE_FUNCTION = "__micron_size_";
constexpr size_t LONGEST_NAME = sizeof micron_plan().sides->name - 1;

StringRef micron_of(const Function &function)
{
    StringRef section = function.getSection();
    return section.consume_front(SECTION) ? section : "";
}

std::string place_of(const Function &function)
{
    DISubprogram *source = function.getSubprogram();
    return source ? place_in(source, source->getLine())
                  : function.getParent()->getSourceFileName() + ":1";
}

static bool is_name(StringRef name)
{
    auto fits = [](char c) { return isAlnum(c) || c == '-' || c == '_' || c == '.'; };
    return !name.empty() && name.size() <= LONGEST_NAME && all_of(name, fits) && name != "main";
}

static void add_function(Marks &marks, User *annotation, StringRef name, Refusals &refusals)
{
    auto *function = dyn_cast<Function>(annotation->getOperand(0)->stripPointerCasts());
    std::string where = place_of_mark(annotation);
    if (!function)
        refusals.add(where, "only a function can be marked: a global goes where it is used");
    else if (!is_name(name))
        refusals.add(where, "a micron's name has 1 to " + Twine(LONGEST_NAME) +
                                " letters, digits, '-', '_' or '.', and is not \"main\"");
    else if (name != micron_of(*function))
        refusals.add(where, "'" + function->getName() + "' is marked for two microns");
    else if (function->hasAvailableExternallyLinkage()) /* an inline one, defined elsewhere too */
        function->deleteBody();
    else if (!function->isDeclaration())
        marks.defined[function].micron = name.str();
}

/* Its text is "micron.string", or "micron.in:" or "micron.out:", a number, a colon and a size. */
static void add_buffer(Marked &marked, CallInst *annotation, Refusals &refusals)
{
    Argument *argument = argument_in(annotation->getArgOperand(0)->stripPointerCasts());
    if (!argument || !argument->getType()->isPointerTy()) {
        refusals.add(place_of_mark(annotation), "this mark is for a parameter that is a pointer");
        return;
    }
    Buffer &buffer = marked.buffers[argument->getArgNo()];
    auto [kind, rest] = text_of_mark(annotation).split(':');
    unsigned flow = kind == "micron.out" ? MICRON_FLOWS_OUT : MICRON_FLOWS_IN;
    buffer.flow |= flow;
    if (kind == "micron.string") {
        buffer.is_string = true;
        return;
    }
    Function *size =
        annotation->getModule()->getFunction((SIZE_FUNCTION + rest.split(':').first).str());
    if (!size)
        refusals.add(place_of_mark(annotation),
                     "a size can be read only from a C file with no ';' in its name, not from a "
                     "pipe or from another compiler's preprocessor");
    /* The definition's own mark comes before any that it has from a declaration. */
    buffer.sizes.emplace(flow, size);
}

static std::vector<CallInst *> parameter_marks(Function &function)
{
    std::vector<CallInst *> found;
    for (Instruction &instruction : instructions(function))
        if (auto *call = dyn_cast<IntrinsicInst>(&instruction))
            if (call->getIntrinsicID() == Intrinsic::var_annotation &&
                text_of_mark(call).take_front(7) == "micron.")
                found.push_back(call);
    return found;
}

Marks find_marks(Module &module, Refusals &refusals)
{
    Marks marks;
    if (GlobalVariable *table = module.getNamedGlobal("llvm.global.annotations"))
        for (Value *entry : table->getInitializer()->operands())
            if (StringRef text = text_of_mark(cast<User>(entry)); text.consume_front("micron:"))
                add_function(marks, cast<User>(entry), text, refusals);
            else if (text.consume_front("micron."))
                refusals.add(place_of_mark(cast<User>(entry)),
                             "this mark is for a parameter that is a pointer");
    for (Function &function : module) {
        if (function.getName().take_front(SIZE_FUNCTION.size()) == SIZE_FUNCTION)
            marks.sizes.push_back(&function);
        if (!function.isDeclaration() && !micron_of(function).empty() &&
            !marks.defined.count(&function))
            marks.defined[&function].micron = micron_of(function).str();
        for (CallInst *annotation : parameter_marks(function)) {
            if (marks.defined.count(&function))
                add_buffer(marks.defined[&function], annotation, refusals);
            else if (refusals.seen.empty())
                refusals.add(place_of_mark(annotation),
                             "'" + function.getName() +
                                 "' has a marked parameter, but is in no micron: put "
                                 "MICRON(\"name\") before it");
            Value *address = annotation->getArgOperand(0);
            annotation->eraseFromParent();
            if (auto *cast = dyn_cast<CastInst>(address); cast && cast->use_empty())
                cast->eraseFromParent();
        }
    }
    return marks;
}

} /* namespace micron */
