#include "passphrase.h"

#include <ctype.h>
#include <signal.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

static int terminal;
static struct termios usual;
static char *typed;

static void restore_and_exit(int number)
{
    explicit_bzero(typed, MAX_PASSPHRASE);
    tcsetattr(terminal, TCSAFLUSH, &usual);
    _exit(128 + number);
}

static void say(int fd, const char *text)
{
    if (write(fd, text, strlen(text)) < 0)
        return;
}

size_t read_passphrase(int fd, char buffer[MAX_PASSPHRASE])
{
    int is_terminal = tcgetattr(terminal = fd, &usual) == 0;
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    typed = buffer;
    for (size_t i = 0; i < sizeof endings / sizeof endings[0]; i++)
        signal(endings[i], restore_and_exit);
    if (is_terminal) {
        struct termios silent = usual;
        silent.c_lflag = (silent.c_lflag | ICANON) & ~(tcflag_t)ECHO;
        tcsetattr(fd, TCSAFLUSH, &silent);
        say(fd, "Passphrase: ");
    }
    /* One byte at a time, so that no other buffer and no wide register holds it. */
    size_t size = 0;
    while (size < MAX_PASSPHRASE && read(fd, buffer + size, 1) == 1) {
        char last = buffer[size];
        if ((last == '\n' || last == '\r') && (size || is_terminal))
            break;
        size += size || !isspace((unsigned char)last);
        if (size == 3 && buffer[0] == '\xef' && buffer[1] == '\xbb' && buffer[2] == '\xbf')
            size = 0;
    }
    /* From here on there are copies that a handler could not erase. */
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    while (size && isspace((unsigned char)buffer[size - 1]))
        size--;
    if (is_terminal) {
        say(fd, "\n");
        tcsetattr(fd, TCSANOW, &usual);
    }
    return size;
}
