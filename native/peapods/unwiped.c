/*
 * lab-unwiped KEY: the control of `pudica check` under the model. A transaction moves the key into
 * its workspace, and is built without its wipe. Only a model that publishes residue shows the key.
 */
#include <fcntl.h>
#include <unistd.h>

#include "step.h"
#include "touch.h"
#include "transaction.h"

/* The section has `pudica check` run it in the model. */
static uint8_t key[32] __attribute__((section("peapods_runtime")));

enum pudica_status pudica_step(struct pudica_workspace *w, struct pudica_job *job)
{
    (void)job;
    copy_bytes(w->secret, key, sizeof key);
    fill_bytes(key, 0, sizeof key);
    return PUDICA_OK;
}

__attribute__((visibility("hidden"))) extern const char __executable_start[], __GNU_EH_FRAME_HDR[];

int main(int argc, char **argv)
{
    static struct pudica_workspace workspace;
    if (argc != 2 || read(open(argv[1], O_RDONLY), key, sizeof key) != sizeof key)
        return 2;
    touch_to_read(__executable_start, __GNU_EH_FRAME_HDR);
    touch_to_write(&workspace, &workspace + 1);
    uint64_t outcome = pudica_transact(&workspace, NULL);
    fill_bytes(key, 0, sizeof key);
    return outcome != PUDICA_OK;
}
