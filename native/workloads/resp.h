/* Connections to Redis, in its protocol RESP2. Any trouble ends the program. */
#ifndef PUDICA_RESP_H
#define PUDICA_RESP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MOST_ITEMS 8192
#define PATIENCE_SECONDS 60 /* with a server that says nothing */

enum exit_status { WRONG_ANSWER = 1, TROUBLE = 2 };

struct bytes {
    const char *at;
    size_t size;
};

struct buffer {
    char *data;
    size_t start, end, capacity;
};

struct link {
    int fd;
    struct buffer in, out;
};

/* The strings and numbers of a reply, without the nesting of its arrays. */
struct reply {
    char type;
    size_t count;
    struct bytes items[MOST_ITEMS];
};

_Noreturn void quit(enum exit_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void *zeroed(size_t count, size_t size);

/* Connects, and logs in if REDISCLI_AUTH is set. */
void open_link(struct link *link, const char *address);

/* A command is its number of words, and then those. It waits in the link until `send_some`. */
void put_command(struct link *link, unsigned words);
void put_bytes(struct link *link, const void *data, size_t size);
void put_text(struct link *link, const char *text);

/* Neither waits. The first returns whether all is sent. */
bool send_some(struct link *link);
void receive_some(struct link *link);

/* Returns the next reply if all of it is there, or else NULL. It lasts until the next call. */
const struct reply *take_reply(struct link *link);
const struct reply *await_reply(struct link *link);

bool is_text(struct bytes bytes, const char *text);

/* Numbers in a fixed count of decimal digits. The second gives UINT64_MAX for anything else. */
void write_digits(char *to, size_t count, uint64_t number);
uint64_t read_digits(const char *from, size_t count);

#endif
