#include "pass.h"

void Refusals::add(const std::string &where, const Twine &why)
{
    std::string line = where + ": error: " + why.str() + "\n";
    if (seen.insert(line).second)
        errs() << line;
}

void Refusals::add(const Instruction *at, const Twine &why)
{
    add(place_of(at), why);
}

/* Clang stores an absolute path relative to what it shares with the working folder. */
std::string place_in(const DILocalScope *scope, unsigned line)
{
    StringRef folder = scope->getDirectory();
    bool as_given = folder.empty() || scope->getFilename().front() == '/' ||
                    folder == scope->getSubprogram()->getUnit()->getDirectory();
    return (as_given ? "" : folder.str() + "/") + (scope->getFilename() + ":" + Twine(line)).str();
}

/* Instructions that clang made up have no line, and take that of the next one. */
std::string place_of(const Instruction *instruction)
{
    for (const Instruction *at = instruction; at; at = at->getNextNode())
        if (const DebugLoc &place = at->getDebugLoc(); place && place.getLine())
            return place_in(place->getScope(), place.getLine());
    if (const DISubprogram *function = instruction->getFunction()->getSubprogram())
        return place_in(function, function->getLine());
    return instruction->getModule()->getSourceFileName();
}

DbgDeclareInst *declaration_of(Value *variable)
{
    if (auto *local = dyn_cast<AllocaInst>(variable))
        for (Instruction &instruction : instructions(local->getFunction()))
            if (auto *declaration = dyn_cast<DbgDeclareInst>(&instruction))
                if (declaration->getAddress() == local)
                    return declaration;
    return nullptr;
}

std::string name_of(Value *variable)
{
    if (DbgDeclareInst *declaration = declaration_of(variable))
        return "'" + declaration->getVariable()->getName().str() + "'";
    /* A function's static variable is called FUNCTION.NAME. */
    StringRef name = variable->getName();
    if (isa<GlobalVariable>(variable))
        return "'" + (name.contains('.') ? name.split('.').second : name).str() + "'";
    return "a temporary";
}
