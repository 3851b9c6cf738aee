/*
 * Linked with --wrap=pkey_set, this makes a build that opens its protection keys and never closes
 * them: the control, which shows that the model lets such a thread read the guarded pages.
 */
#include <sys/mman.h>

int __real_pkey_set(int key, unsigned rights);

int __wrap_pkey_set(int key, unsigned rights)
{
    return rights & PKEY_DISABLE_ACCESS ? 0 : __real_pkey_set(key, rights);
}
