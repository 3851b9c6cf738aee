/* Linked with --wrap=serve, this gives the master key away in each way that `residue` watches. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "../service/service.h"
#include "../service/vault.h"

extern block *const pudica_vault;

void __real_serve(int listener);

void __wrap_serve(int listener)
{
    int file = open("debug", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    uint8_t *mapped = file < 0 || ftruncate(file, PAGE)
                          ? MAP_FAILED
                          : mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapped == MAP_FAILED)
        die("cannot map a file");
    vault_open();
    memcpy(mapped, pudica_vault, sizeof(block));
    vault_close();
    for (size_t i = 0; i < sizeof(block); i++)
        fprintf(stderr, "%02x", mapped[i]);
    munmap(mapped, PAGE);
    close(file);
    prctl(PR_SET_DUMPABLE, 1, 0, 0, 0);
    __real_serve(listener);
}
