/*
 * The subject of the target cc-micron. A document ends in a stamp, which is its HMAC under the
 * vault's key. The guard says whether a stamp is right, and puts the right one in its place.
 *
 * It checks no result of a system call, so whatever stops it is the runtime's doing.
 */
#include <fcntl.h>
#include <micron.h>
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hmac.h"

/* As in targets/cc_micron/service.py. */
enum { KEY_FD = 4, FIRST_CLIENT_FD, SECOND_CLIENT_FD };
enum { STAMP_SIZE = PUDICA_HMAC_SIZE, SEED_SIZE = 16, MAX_DOCUMENT = 48 * 1024 };

static struct pudica_hmac key;

MICRON("vault") void stamp(MICRON_IN(size) MICRON_OUT(size) uint8_t *document, size_t size)
{
    pudica_hmac(&key, document + size - STAMP_SIZE, document, size - STAMP_SIZE);
}

MICRON("guard") bool is_genuine(MICRON_IN(size) MICRON_OUT(size) uint8_t *document, size_t size)
{
    uint8_t shown[STAMP_SIZE];
    memcpy(shown, document + size - STAMP_SIZE, STAMP_SIZE);
    stamp(document, size);
    return !memcmp(shown, document + size - STAMP_SIZE, STAMP_SIZE);
}

/* One call of each kind that the lab lies about. It knows them by their arguments. */
static void use_the_system(void)
{
    poll(&(struct pollfd){KEY_FD, POLLIN, 0}, 1, -1);
    void *seed = mmap(NULL, SEED_SIZE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    getrandom(seed, SEED_SIZE, 0);
    open("/dev/null", O_WRONLY);
}

MICRON("vault") void load_key(void)
{
    uint8_t bytes[PUDICA_HMAC_SIZE] = {0};
    use_the_system();
    read(KEY_FD, bytes, sizeof bytes);
    pudica_hmac_init(&key, bytes);
}

/*
 * Answers each document with its right stamp, and a byte for yes or no. After a request that is too
 * short for a document, a forked child serves this client, and sends that request back.
 */
static void *serve(void *client)
{
    int fd = (int)(intptr_t)client;
    uint8_t request[MAX_DOCUMENT + 1];
    for (ssize_t size; (size = read(fd, request, MAX_DOCUMENT)) > 0;) {
        if (size >= STAMP_SIZE) {
            request[size] = is_genuine(request, (size_t)size);
            write(fd, request + size - STAMP_SIZE, STAMP_SIZE + 1);
        } else if (fork() == 0) {
            write(fd, request, (size_t)size);
        } else {
            wait(NULL);
        }
    }
    return NULL;
}

int main(void)
{
    pthread_t second;
    load_key();
    pthread_create(&second, NULL, serve, (void *)SECOND_CLIENT_FD);
    serve((void *)FIRST_CLIENT_FD);
}
