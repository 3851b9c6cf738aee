/* What the parts of the user-space service share. */
#ifndef PUDICA_SERVICE_H
#define PUDICA_SERVICE_H

#include <sys/types.h>

#include "../requests/requests.h"

#define PAGE 4096
#define MAX_THREADS 64
#define MAX_ALLOWED 32

struct options {
    const char *socket_path;
    int keys_fd;   /* an array of struct pudica_named_key */
    int secret_fd; /* the master key; for the OpenSSL baseline, the keys as DER */
    unsigned threads, splits;
    unsigned stall_ms;    /* how long a client may take over the rest of a request or a reply */
    unsigned most_splits; /* up to which `splits` is raised while transactions abort */
    /* It is taken without asking the CPU. PUDICA_BACK_ENDS means the fastest that works. */
    enum pudica_back_end back_end;
    bool accept_weak_storage, probe;
    unsigned users[MAX_ALLOWED], groups[MAX_ALLOWED];
    size_t user_count, group_count;
};

/* Workspace and job adjoin, which spreads a transaction's writes evenly over the cache sets. */
struct pudica_worker {
    uint8_t guard[PAGE];
    struct pudica_workspace workspace;
    struct pudica_job job;
    struct pudica_statistics statistics __attribute__((aligned(64)));
    unsigned index;
    unsigned splits; /* for the next operation */
    bool can_split_further;
} __attribute__((aligned(PAGE)));

extern struct options options;
extern struct pudica_keyring keyring;

void parse_options(int argc, char **argv);

/* Prints the message and exits with status 2. */
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Reads to the end of the descriptor and closes it. More than `capacity` bytes is fatal. */
size_t read_whole(int fd, void *buffer, size_t capacity);

struct pudica_worker *worker_at(unsigned index);
void workers_init(void);

/* One of backend_core.c and backend_openssl.c. */
void backend_init(void);
const char *backend_name(void); /* what does the arithmetic, after backend_init */
enum pudica_status backend_private(struct pudica_worker *worker, struct pudica_job *job);

/* Like pudica_operate, but it chooses the splits. A stuck operation begins again with more. */
enum pudica_status adaptive_operate(struct pudica_worker *worker, struct pudica_job *job);

/* Whether to begin again with more splits, in place of a pause of this length. */
bool adaptive_begins_again(const struct pudica_worker *worker, unsigned microseconds);

int listener_open(void);
bool listener_admits(int client);

/* Serves until SIGINT, SIGTERM or SIGHUP. */
void serve(int listener);

#ifdef PUDICA_LAB
/* Answers the request and returns true if it is a heartbeat. */
bool heartbeat_answer(int client, const struct pudica_request *request);
#endif

#endif
