#include "split.h"

void split_into_microns(Module &module, Refusals &refusals)
{
    if (GlobalVariable *unseen = module.getNamedGlobal("micron_file"))
        unseen->setSection("");
    micron::Marks marks = micron::find_marks(module, refusals);
    for (auto &[function, marked] : marks.defined)
        micron::check_signature(*function, marked, refusals);
    if (!refusals.seen.empty())
        return;
    /* Of every file, as any may turn out to be part of a program with marks. */
    micron::emit_facts(module, marks);
    for (auto &[function, marked] : marks.defined)
        micron::replace_by_stub(*function, marked);
    for (Function *size : marks.sizes) {
        micron::refuse_overflow(*size);
        size->setLinkage(Function::InternalLinkage);
        if (size->use_empty())
            size->eraseFromParent();
    }
}
