/*
 * The main thread accepts clients, and hangs up on those that stall. The workers share them through
 * one epoll instance.
 */
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "connection.h"
#include "workers.h"

#define MAX_CLIENTS 4096
#define CHECKS_PER_STALL 10
#define THREAD_STACK_SIZE (256 * 1024)

static int ready_clients;
static unsigned client_count;

/* A ring through all connections. The lock keeps a descriptor open while it is checked. */
static struct connection clients = {.previous = &clients, .next = &clients};
static pthread_mutex_t clients_lock = PTHREAD_MUTEX_INITIALIZER;

static void enlist(struct connection *connection)
{
    pthread_mutex_lock(&clients_lock);
    connection->previous = &clients;
    connection->next = clients.next;
    connection->previous->next = connection->next->previous = connection;
    pthread_mutex_unlock(&clients_lock);
}

static void delist(struct connection *connection)
{
    pthread_mutex_lock(&clients_lock);
    connection->previous->next = connection->next;
    connection->next->previous = connection->previous;
    pthread_mutex_unlock(&clients_lock);
}

/* Checks every client if that is due. Returns the milliseconds until it is due again, or -1. */
static int check_stalls(void)
{
    static int64_t due;
    int64_t now = connection_clock();
    if (now >= due) {
        pthread_mutex_lock(&clients_lock);
        for (struct connection *each = clients.next; each != &clients; each = each->next)
            connection_check_stall(each, now);
        pthread_mutex_unlock(&clients_lock);
        due = now + options.stall_ms / CHECKS_PER_STALL;
    }
    return __atomic_load_n(&client_count, __ATOMIC_RELAXED) ? (int)(due - now) : -1;
}

static void drop(struct connection *connection)
{
    int fd = connection->fd;
    delist(connection);
    explicit_bzero(connection, sizeof *connection);
    free(connection);
    __atomic_fetch_sub(&client_count, 1, __ATOMIC_RELAXED);
    /* Last, so that a client who comes straight back finds its place and its memory free. */
    close(fd);
}

static void watch(struct connection *connection, int operation, uint32_t events)
{
    struct epoll_event event = {.events = events | EPOLLONESHOT, .data.ptr = connection};
    if (!events || epoll_ctl(ready_clients, operation, connection->fd, &event))
        drop(connection);
}

static void *work(void *worker)
{
    for (;;) {
        struct epoll_event event;
        if (epoll_wait(ready_clients, &event, 1, -1) == 1)
            watch(event.data.ptr, EPOLL_CTL_MOD, connection_advance(event.data.ptr, worker));
    }
    return NULL;
}

static void start_workers(void)
{
    sigset_t all, previous;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_SIZE);
    /* A signal frame would not fit the workspace's stack. */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &previous);
    for (unsigned i = 0; i < worker_count(); i++) {
        pthread_t thread;
        int error = pthread_create(&thread, &attributes, work, worker_at(i));
        if (error)
            die("cannot start a thread: %s", strerror(error));
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

static void accept_client(int listener)
{
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0) {
        /* Out of descriptors the listener stays readable; do not spin on it. */
        if (errno != EAGAIN)
            usleep(10000);
        return;
    }
    struct connection *connection = NULL;
    if (__atomic_load_n(&client_count, __ATOMIC_RELAXED) < MAX_CLIENTS && listener_admits(fd))
        connection = calloc(1, sizeof *connection);
    if (!connection) {
        close(fd);
        return;
    }
    connection->fd = fd;
    enlist(connection);
    __atomic_fetch_add(&client_count, 1, __ATOMIC_RELAXED);
    watch(connection, EPOLL_CTL_ADD, EPOLLIN);
}

static void allow_many_descriptors(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

void serve(int listener)
{
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGINT);
    sigaddset(&stop, SIGTERM);
    sigaddset(&stop, SIGHUP);
    sigprocmask(SIG_BLOCK, &stop, NULL);
    signal(SIGPIPE, SIG_IGN);
    struct pollfd waited[] = {{signalfd(-1, &stop, SFD_CLOEXEC), POLLIN, 0}, {listener, POLLIN, 0}};
    ready_clients = epoll_create1(EPOLL_CLOEXEC);
    if (waited[0].fd < 0 || ready_clients < 0)
        die("cannot wait for events: %s", strerror(errno));
    allow_many_descriptors();
    start_workers();

    fprintf(stderr, "pudica: serving %zu key(s) on %u thread(s), with the back end %s\n",
            keyring.count, options.threads, backend_name());
    while (!waited[0].revents)
        if (poll(waited, 2, check_stalls()) > 0 && waited[1].revents)
            accept_client(listener);
}
