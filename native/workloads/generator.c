/*
 * bench-generator ADDRESS COUNT RATE SEED spin|sleep LOAD, where LOAD is one of:
 *
 *   insert FIRST_RECORD
 *   use RECORDS READ_PERCENT zipf|uniform
 *   scan RECORDS
 *   publish EVENT_SIZE SCRIPT_SHA1
 *   idle
 *
 * It exits with 1 after a wrong answer, and with 2 after other trouble.
 */
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>

#include "loads.h"

#define MOST 100000000 /* requests, records, or requests a second */

static uint64_t number(const char *text, uint64_t least)
{
    uint64_t value = read_digits(text, strlen(text));
    if (value < least || value > MOST)
        quit(TROUBLE, "the generator cannot use the number %s", text);
    return value;
}

int main(int argc, char **argv)
{
    if (argc < 7)
        quit(TROUBLE, "the generator lacks arguments");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_TIMERSLACK, 1); /* by default, a sleep ends up to 50 us late */
    struct schedule schedule = {argv[1], number(argv[2], 1), number(argv[3], 0), number(argv[4], 0),
                                !strcmp(argv[5], "spin")};
    const char *load = argv[6];
    argc -= 7, argv += 7;
    if (!strcmp(load, "insert") && argc == 1)
        insert_records(&schedule, number(argv[0], 0));
    else if (!strcmp(load, "use") && argc == 3)
        use_records(&schedule, number(argv[0], 1), number(argv[1], 0), !strcmp(argv[2], "zipf"));
    else if (!strcmp(load, "scan") && argc == 1)
        scan_records(&schedule, number(argv[0], 1));
    else if (!strcmp(load, "publish") && argc == 2)
        publish_events(&schedule, number(argv[0], 0), argv[1]);
    else if (!strcmp(load, "idle") && !argc)
        run_idle(&schedule);
    else
        quit(TROUBLE, "the generator has no such load");
    return 0;
}
