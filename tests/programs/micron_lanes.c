/* Hands the micron's vault the pointers that a writer of its stack could. stdin has the keys. */
#include <assert.h>
#include <unistd.h>

#include "micron/serve/vault.c"
#include "requests/requests.h"

int main(void)
{
    static struct pudica_named_key named;
    static struct pudica_worker stranger;
    static struct pudica_job job = {.key = &named.key, .order = {.mode = PUDICA_MODE_CHECK_KEY}};
    uint8_t secret[sizeof(block)];
    int ends[2];
    assert(read(0, secret, sizeof secret) == sizeof secret);
    assert(read(0, &named, sizeof named) == sizeof named);
    assert(!pipe(ends) && write(ends[1], secret, sizeof secret) == sizeof secret);
    close(ends[1]);
    secret_memory_init(true, "");
    guards_init(true, "");
    vault_init(ends[0], 2);

    assert(pudica_host_transact(&workers[1], &job) == PUDICA_OK);
    assert(pudica_host_transact(&workers[2], &job) == PUDICA_TAMPERED); /* it is not guarded */
    assert(pudica_host_transact(&stranger, &job) == PUDICA_TAMPERED);

    /* A valid key, but in the other lane's workspace. */
    guard_open(KEY_GUARD);
    job.key = memcpy(workers[0].pages.workspace.table, &named.key, sizeof named.key);
    assert(pudica_host_transact(&workers[1], &job) == PUDICA_TAMPERED);

    job.key = &named.key;
    guard_open(KEY_GUARD);
    master.in_use[1] = true;
    assert(pudica_host_transact(&workers[1], &job) == PUDICA_TAMPERED);
    assert(pudica_host_transact(&workers[0], &job) == PUDICA_OK);
    return 0;
}
