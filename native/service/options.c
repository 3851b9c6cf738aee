/* These flags are private: `pudica serve` and the lab are the only callers. */
#include <getopt.h>
#include <limits.h>
#include <stdlib.h>

#include "back_ends.h"
#include "service.h"

struct options options = {.keys_fd = -1,
                          .secret_fd = -1,
                          .threads = 1,
                          .splits = 1,
                          .stall_ms = 30000,
                          .back_end = PUDICA_BACK_ENDS};

static unsigned number(const char *name, unsigned long lowest, unsigned long highest)
{
    char *end;
    unsigned long value = strtoul(optarg, &end, 10);
    if (end == optarg || *end || value < lowest || value > highest)
        die("--%s takes a number from %lu to %lu", name, lowest, highest);
    return (unsigned)value;
}

static void allow(const char *name, unsigned *list, size_t *count)
{
    if (*count == MAX_ALLOWED)
        die("--%s may be given %d times at most", name, MAX_ALLOWED);
    list[(*count)++] = number(name, 0, UINT_MAX);
}

static enum pudica_back_end back_end(void)
{
    enum pudica_back_end named = back_end_named(optarg);
    if (named == PUDICA_BACK_ENDS)
        die("--back-end takes portable, adx or ifma");
    return named;
}

void parse_options(int argc, char **argv)
{
    static const struct option known[] = {
        {"socket", required_argument, NULL, 's'},
        {"keys-fd", required_argument, NULL, 'k'},
        {"secret-fd", required_argument, NULL, 'm'},
        {"threads", required_argument, NULL, 't'},
        {"splits", required_argument, NULL, 'n'},
        {"most-splits", required_argument, NULL, 'N'},
        {"stall-ms", required_argument, NULL, 'S'},
        {"allow-user", required_argument, NULL, 'u'},
        {"allow-group", required_argument, NULL, 'g'},
        {"accept-weak-storage", no_argument, NULL, 'w'},
        {"back-end", required_argument, NULL, 'b'},
        {"probe", no_argument, NULL, 'P'},
        {0},
    };
    int letter, index = 0;
    while ((letter = getopt_long(argc, argv, "", known, &index)) != -1) {
        const char *name = known[index].name;
        switch (letter) {
        case 's': options.socket_path = optarg; break;
        case 'k': options.keys_fd = (int)number(name, 0, INT_MAX); break;
        case 'm': options.secret_fd = (int)number(name, 0, INT_MAX); break;
        case 't': options.threads = number(name, 1, MAX_THREADS); break;
        case 'n': options.splits = number(name, 1, PUDICA_MAX_SPLITS); break;
        case 'N': options.most_splits = number(name, 1, PUDICA_MAX_SPLITS); break;
        case 'S': options.stall_ms = number(name, 10, INT_MAX); break;
        case 'u': allow(name, options.users, &options.user_count); break;
        case 'g': allow(name, options.groups, &options.group_count); break;
        case 'w': options.accept_weak_storage = true; break;
        case 'b': options.back_end = back_end(); break;
        case 'P': options.probe = true; break;
        default: die("start the service with `pudica serve`");
        }
    }
    if (!options.probe && (!options.socket_path || options.keys_fd < 0 || options.secret_fd < 0))
        die("start the service with `pudica serve`");
}
