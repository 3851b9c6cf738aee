/*
 * microns WORK CALLER_CPU CALLEE_CPU SECONDS: repeats the work, and prints its mean microseconds.
 * microns.py builds it split and plain. Without arguments it only starts and ends.
 */
#define _GNU_SOURCE
#include <micron.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define BATCH 1000 /* system calls in one call, whose own cost is then of no account */

static int pair[2];

MICRON("callee") void nothing(void)
{
}

MICRON("callee") pid_t thread_of_callee(void)
{
    return gettid();
}

MICRON("callee") void make_system_calls(void)
{
    for (int i = 0; i < BATCH; i++)
        getppid();
}

static void require(int holds)
{
    if (!holds) {
        perror("microns");
        exit(1);
    }
}

static void pin(pid_t thread, const char *cpu)
{
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(atoi(cpu), &only);
    require(!sched_setaffinity(thread, sizeof only, &only));
}

/* A child that sends each byte back, until a zero comes. */
static pid_t start_echo(int type)
{
    require(!socketpair(AF_UNIX, type, 0, pair));
    pid_t child = fork();
    require(child >= 0);
    if (child == 0) {
        close(pair[0]);
        for (char byte; recv(pair[1], &byte, 1, 0) == 1 && byte;)
            send(pair[1], &byte, 1, 0);
        _exit(0);
    }
    return child;
}

static void round_trip(void)
{
    char byte = 1;
    require(send(pair[0], &byte, 1, 0) == 1 && recv(pair[0], &byte, 1, 0) == 1);
}

static void fork_and_call(void)
{
    int status;
    pid_t child = fork();
    if (child == 0) {
        nothing();
        _exit(0);
    }
    require(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* The clock is read only once in so many times, so that it adds nothing. */
static double microseconds_of(void (*work)(void), int times, double seconds)
{
    work();
    double start = now(), spent;
    long count = 0;
    do
        for (int i = 0; i < times; i++, count++)
            work();
    while ((spent = now() - start) < seconds);
    return 1e6 * spent / (double)count;
}

int main(int argc, char **argv)
{
    if (argc != 5)
        return argc != 1;
    const char *work = argv[1];
    double seconds = atof(argv[4]), result;
    int type = !strcmp(work, "stream")      ? SOCK_STREAM
               : !strcmp(work, "datagram")  ? SOCK_DGRAM
               : !strcmp(work, "seqpacket") ? SOCK_SEQPACKET
                                            : 0;
    pin(type ? start_echo(type) : thread_of_callee(), argv[3]);
    pin(0, argv[2]);
    if (type) {
        result = microseconds_of(round_trip, 100, seconds);
        require(send(pair[0], "", 1, 0) == 1 && wait(NULL) > 0);
    } else if (!strcmp(work, "call"))
        result = microseconds_of(nothing, 100, seconds);
    else if (!strcmp(work, "getppid"))
        result = microseconds_of(make_system_calls, 1, seconds) / BATCH;
    else
        result = microseconds_of(fork_and_call, 1, seconds);
    printf("%f\n", result);
}
