/*
 * bench-keeper PROGRAM ARG...
 *
 * Runs a launcher, and sees to it that nothing that it starts is left: also what forks into the
 * background or leaves its session becomes our child.
 *
 * Standard input is a socket to the lab. We send PROGRAM's wait status when it ends, and exit when
 * its last descendant has. When the lab closes the socket, or dies, we end them all.
 * Their output goes to ours, a file in append mode, of which we keep only the last megabyte or
 * less.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define LOG_LIMIT (1 << 20)
#define GRACE_SECONDS 2   /* between SIGTERM and SIGKILL */
#define GIVE_UP_SECONDS 8 /* on a process of another user, which we cannot signal */

static pid_t launcher;
static int output;

static pid_t parent_of(const char *pid)
{
    char path[300], line[512] = "";
    snprintf(path, sizeof path, "/proc/%s/stat", pid);
    int fd = open(path, O_RDONLY), parent = 0;
    if (fd < 0)
        return 0;
    const char *name_end = read(fd, line, sizeof line - 1) > 0 ? strrchr(line, ')') : NULL;
    if (name_end)
        sscanf(name_end, ") %*c %d", &parent);
    close(fd);
    return parent;
}

/* A child keeps its id until we reap it, so no stranger can get the signal. */
static void signal_children(int number)
{
    DIR *processes = opendir("/proc");
    for (struct dirent *each; processes && (each = readdir(processes));)
        if (atoi(each->d_name) > 0 && parent_of(each->d_name) == getpid())
            kill(atoi(each->d_name), number);
    if (processes)
        closedir(processes);
}

/* Returns whether anything was there. */
static bool copy_output(void)
{
    static char buffer[1 << 16];
    static size_t logged;
    ssize_t size = read(output, buffer, sizeof buffer);
    if (size <= 0)
        return false;
    if (logged > LOG_LIMIT && !ftruncate(STDOUT_FILENO, 0))
        logged = 0;
    logged += write(STDOUT_FILENO, buffer, (size_t)size) > 0 ? (size_t)size : 0;
    return true;
}

/* Returns whether a child is left. */
static bool reap(void)
{
    for (;;) {
        int status;
        pid_t ended = waitpid(-1, &status, WNOHANG);
        if (ended <= 0 || ended == launcher)
            copy_output(); /* its last words: a pipe holds no more than one call takes */
        if (ended <= 0)
            return !ended;
        if (ended == launcher) {
            send(STDIN_FILENO, &status, sizeof status, MSG_NOSIGNAL);
            launcher = 0;
        }
    }
}

static void end_all(void)
{
    if (launcher)
        kill(-launcher, SIGTERM);
    time_t started = time(NULL);
    for (unsigned pass = 0; reap() && time(NULL) - started < GIVE_UP_SECONDS; pass++) {
        if (time(NULL) - started > GRACE_SECONDS)
            signal_children(SIGKILL);
        else if (pass % 20 == 0) /* again, for the orphans that have come to us since */
            signal_children(SIGTERM);
        usleep(5000);
    }
}

static _Noreturn void become(char **argv, int sink, const sigset_t *blocked)
{
    setsid(); /* without a terminal, a launcher that would ask for a password fails at once */
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(sink, STDOUT_FILENO);
    dup2(sink, STDERR_FILENO);
    sigprocmask(SIG_UNBLOCK, blocked, NULL);
    execvp(argv[0], argv);
    fprintf(stderr, "%s: %s\n", argv[0], strerror(errno));
    _exit(127);
}

int main(int argc, char **argv)
{
    sigset_t watched;
    sigemptyset(&watched);
    for (const int *each = (const int[]){SIGCHLD, SIGTERM, SIGINT, SIGHUP, 0}; *each; each++) {
        signal(*each, SIG_DFL);
        sigaddset(&watched, *each);
    }
    sigprocmask(SIG_BLOCK, &watched, NULL);
    int signals = signalfd(-1, &watched, SFD_CLOEXEC), ends[2];
    if (argc < 2 || signals < 0 || pipe2(ends, O_CLOEXEC) || prctl(PR_SET_CHILD_SUBREAPER, 1) ||
        (launcher = fork()) < 0) {
        perror("bench-keeper");
        return 1;
    }
    if (!launcher)
        become(argv + 1, ends[1], &watched);
    output = ends[0];
    fcntl(output, F_SETFL, O_NONBLOCK);

    struct pollfd events[] = {{STDIN_FILENO, POLLIN, 0}, {signals, POLLIN, 0}, {output, POLLIN, 0}};
    while (reap()) {
        struct signalfd_siginfo got = {.ssi_signo = SIGCHLD};
        poll(events, 3, -1);
        if (events[0].revents || (events[1].revents && read(signals, &got, sizeof got) < 0) ||
            got.ssi_signo != SIGCHLD)
            break;
    }
    end_all();
    return 0;
}
