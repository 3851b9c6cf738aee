#include "split.h"

namespace micron
{

constexpr int FACTS_VERSION = 1;

static std::string text(StringRef raw)
{
    return json::isUTF8(raw) ? raw.str() : json::fixUTF8(raw);
}

static bool is_literal(const GlobalValue &global)
{
    auto *variable = dyn_cast<GlobalVariable>(&global);
    return variable && variable->hasPrivateLinkage() && variable->isConstant() &&
           !variable->getInitializer()->needsRelocation();
}

static bool is_of_interest(const GlobalValue &global)
{
    return global.getName().take_front(5) != "llvm." && !is_literal(global);
}

static void add_globals_in(Value *value, SetVector<GlobalValue *> &found)
{
    if (auto *global = dyn_cast<GlobalValue>(value)) {
        if (is_of_interest(*global))
            found.insert(global);
    } else if (isa<Constant>(value) && !isa<BlockAddress>(value)) {
        for (Value *part : cast<Constant>(value)->operands())
            add_globals_in(part, found);
    }
}

static json::Array names_in(Value *value)
{
    SetVector<GlobalValue *> found;
    add_globals_in(value, found);
    json::Array names;
    for (GlobalValue *global : found)
        names.push_back(text(global->getName()));
    return names;
}

/* Each global and function that it names, and where it first does. */
static json::Object uses_of(Function &function)
{
    json::Object uses;
    for (Instruction &instruction : instructions(function)) {
        SetVector<GlobalValue *> found;
        for (Value *operand : instruction.operands())
            add_globals_in(operand, found);
        for (GlobalValue *global : found)
            uses.try_emplace(text(global->getName()), text(::place_of(&instruction)));
    }
    return uses;
}

/* The subject is a global's name, or an argument's number. */
static void note_effects(Value *address, json::Value subject,
                         std::map<Function *, json::Array> &by_function)
{
    static const char *const kinds[] = {"writes", "escapes", "passes"};
    std::set<std::tuple<Function *, int, Function *, unsigned>> noted;
    std::vector<Effect> effects = effects_on(address);
    for (Effect effect : reverse(effects)) /* LLVM lists the last use first */
        if (noted.emplace(effect.at->getFunction(), effect.kind, effect.callee, effect.argument)
                .second)
            by_function[effect.at->getFunction()].push_back(
                json::Array{subject, kinds[effect.kind], text(::place_of(effect.at)),
                            effect.callee ? text(effect.callee->getName()) : "", effect.argument});
}

static json::Object describe(Function &function, const Marks &marks, json::Array effects)
{
    json::Object facts{{"kind", "function"}, {"micron", text(micron_of(function))}};
    if (function.isDeclaration())
        return facts;
    facts["place"] = text(place_of(function));
    facts["arguments"] = int64_t(function.arg_size());
    facts["uses"] = uses_of(function);
    facts["effects"] = std::move(effects);
    if (auto marked = marks.defined.find(&function); marked != marks.defined.end()) {
        json::Array sizes;
        for (auto &[number, buffer] : marked->second.buffers)
            for (auto [flow, size] : buffer.sizes)
                sizes.push_back(text(size->getName()));
        facts["sizes"] = std::move(sizes);
        facts["entry"] = entry_name(function);
    }
    return facts;
}

static json::Object describe(GlobalVariable &global)
{
    json::Object facts{{"kind", "variable"}, {"is_constant", global.isConstant()}};
    if (global.hasInitializer())
        facts["holds"] = names_in(global.getInitializer());
    return facts;
}

/* Of the sections that are named as in C, and those of constructors and destructors. */
static std::map<StringRef, json::Array> variables_by_section(Module &module)
{
    std::map<StringRef, json::Array> found;
    for (GlobalVariable &global : module.globals()) {
        StringRef section = global.getSection();
        bool is_loaders = section.contains("init_array") || section.contains("fini_array");
        if (!section.empty() && (is_loaders || !section.contains('.')) && is_of_interest(global) &&
            !global.isDeclaration())
            found[section].push_back(text(global.getName()));
    }
    return found;
}

static json::Object describe(Module &module, const Marks &marks)
{
    std::map<Function *, json::Array> effects;
    for (GlobalVariable &global : module.globals())
        if (is_of_interest(global) && !global.isConstant())
            note_effects(&global, text(global.getName()), effects);
    for (Function &function : module)
        for (Argument &argument : function.args())
            if (!function.isDeclaration() && argument.getType()->isPointerTy())
                note_effects(&argument, argument.getArgNo(), effects);

    json::Object symbols;
    for (GlobalValue &global : module.global_values()) {
        if (!is_of_interest(global))
            continue;
        json::Object facts;
        if (auto *function = dyn_cast<Function>(&global))
            facts = describe(*function, marks, std::move(effects[function]));
        else if (auto *variable = dyn_cast<GlobalVariable>(&global))
            facts = describe(*variable);
        else
            facts = json::Object{{"kind", "alias"}, {"holds", names_in(global.getOperand(0))}};
        facts["is_local"] = global.hasLocalLinkage();
        facts["is_defined"] = !global.isDeclarationForLinker();
        symbols[text(global.getName())] = std::move(facts);
    }
    json::Array run_by_loader;
    for (const char *name : {"llvm.global_ctors", "llvm.global_dtors"})
        if (GlobalVariable *list = module.getNamedGlobal(name))
            for (json::Value &each : names_in(list->getInitializer()))
                run_by_loader.push_back(std::move(each));
    /* A table that the linker gathers is known only by its ends, or is the loader's. */
    for (auto &[section, members] : variables_by_section(module))
        if (section.front() == '.')
            for (const json::Value &each : members)
                run_by_loader.push_back(each);
        else
            for (const char *end : {"__start_", "__stop_"})
                symbols[end + text(section)] = json::Object{{"kind", "alias"},
                                                            {"holds", json::Array(members)},
                                                            {"is_local", false},
                                                            {"is_defined", true}};
    return json::Object{{"version", FACTS_VERSION},
                        {"file", text(module.getSourceFileName())},
                        {"symbols", std::move(symbols)},
                        {"run_by_loader", std::move(run_by_loader)}};
}

/* One line of JSON for each file. The linker joins them, and `strip` drops them. */
void emit_facts(Module &module, const Marks &marks)
{
    std::string line, assembly = ".pushsection .debug_micron, \"\", @progbits\n.ascii \"";
    raw_string_ostream(line) << json::Value(describe(module, marks)) << "\n";
    raw_string_ostream out(assembly);
    out.write_escaped(line) << "\"\n.popsection";
    module.appendModuleInlineAsm(out.str());
}

} /* namespace micron */
