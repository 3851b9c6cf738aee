/*
 * placing MODE KEY_FILE FOLDER [decoy|wait]: puts a 32-byte key somewhere outside its own memory,
 * and wipes its copy. With "decoy" it does the same with other bytes; with "wait" it then prints a
 * line and waits for a signal.
 */
#include <fcntl.h>
#include <mqueue.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/sendfile.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#define SIZE 32
#define PAGE 4096
#define MIB (1L << 20)
#define RW (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define MUST(condition) ((condition) ? (void)0 : _exit(fprintf(stderr, "line %d\n", __LINE__)))

static unsigned char key[SIZE], filler[MIB];
static char text[2 * SIZE + 1];
static const char *source; /* a file with the same bytes as `key` */
static struct iovec parts_of_key[] = {
    {key, 5}, {key + 5, 6}, {key + 11, 7}, {key + 18, 7}, {key + 25, 7}};
#define PARTS (sizeof parts_of_key / sizeof parts_of_key[0])

/* A byte at a time, so that no register holds the key. */
static void *copy(void *to)
{
    MUST(to != MAP_FAILED);
    for (int i = 0; i < SIZE; i++)
        ((volatile unsigned char *)to)[i] = ((volatile unsigned char *)key)[i];
    return to;
}

static char *hex(void)
{
    for (int i = 0; i < 2 * SIZE; i++)
        ((volatile char *)text)[i] = "0123456789abcdef"[key[i / 2] >> (i % 2 ? 0 : 4) & 15];
    return text;
}

static int send_bytes(int fd, const void *data, size_t size)
{
    MUST(write(fd, data, size) == (ssize_t)size);
    return fd;
}

static int put(int fd)
{
    return send_bytes(fd, key, SIZE);
}

static void fill(int fd, int mebibytes)
{
    while (mebibytes--)
        send_bytes(fd, filler, MIB);
}

static int create(const char *name)
{
    return open(name, O_RDWR | O_CREAT | O_TRUNC, 0600);
}

static int ends[2];

static int new_pipe(void)
{
    MUST(pipe(ends) == 0);
    return ends[1];
}

static int new_socket(int type)
{
    MUST(socketpair(AF_UNIX, type, 0, ends) == 0);
    return ends[1];
}

/* A pipe whose reader throws all away unseen. */
static int drained_pipe(void)
{
    int to = new_pipe();
    if (fork() == 0) {
        int nothing = open("/dev/null", O_WRONLY);
        explicit_bzero(key, SIZE);
        close(to);
        while (splice(ends[0], NULL, nothing, NULL, MIB, 0) > 0)
            continue;
        _exit(0);
    }
    return to;
}

static char *shared(int fd)
{
    MUST(ftruncate(fd, PAGE) == 0);
    return mmap(NULL, PAGE, RW, MAP_SHARED, fd, 0);
}

static void *page(void)
{
    return mmap(NULL, PAGE, RW, ANONYMOUS, -1, 0);
}

static void *segment(void *at, int flags)
{
    int id = shmget(IPC_PRIVATE, PAGE, 0600);
    void *attached = shmat(id, at, flags);
    shmctl(id, IPC_RMID, NULL);
    return attached;
}

static int unlinked_shm(void)
{
    char name[40];
    snprintf(name, sizeof name, "/placing-%d", getpid());
    int fd = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
    shm_unlink(name);
    return fd;
}

static void *put_for_ever(void *unused)
{
    struct iovec parts[] = {{key, SIZE}, {filler, MIB}};
    MUST(writev(ends[1], parts, 2) > 0);
    return unused;
}

#define IS(name) (!strcmp(mode, name) && (known = 1))

static int output(const char *mode)
{
    int known = 0;
    if (IS("stdout"))
        send_bytes(1, hex(), 2 * SIZE);
    if (IS("early-in-long-output"))
        fill(put(2), 20);
    if (IS("output-truncated"))
        put(1), close(open("/dev/stdout", O_WRONLY | O_TRUNC));
    if (IS("output-interleaved"))
        for (int i = 0; i < SIZE; i++)
            send_bytes(1, key + i, 1), send_bytes(2, "working...\n", 11);
    return known;
}

static int files(const char *mode)
{
    int known = 0, fd;
    if (IS("file"))
        close(put(create("f")));
    if (IS("appended"))
        close(send_bytes(create("f"), "log\n", 4)), put(open("f", O_WRONLY | O_APPEND));
    if (IS("deleted"))
        close(put(create("f"))), unlink("f");
    if (IS("renamed"))
        close(put(create("f"))), rename("f", "g");
    if (IS("truncated"))
        MUST(ftruncate(put(create("f")), 0) == 0);
    if (IS("overwritten"))
        MUST(pwrite(put(create("f")), filler, SIZE, 0) == SIZE);
    if (IS("tmpfile"))
        close(put(open(".", O_TMPFILE | O_WRONLY, 0600)));
    if (IS("dev-shm"))
        close(put(unlinked_shm()));
    if (IS("memfd"))
        close(put(memfd_create("key", 0)));
    if (IS("memfd-truncated"))
        MUST(ftruncate(put(memfd_create("key", 0)), 0) == 0);
    if (IS("memfd-punched"))
        MUST(!fallocate(put(memfd_create("key", 0)), 3 /* a hole */, 0, PAGE));
    if (IS("out-of-order")) {
        fd = create("f");
        for (int i = 0, at = 0; i < SIZE; i++, at = i * 13 % SIZE)
            MUST(pwrite(fd, key + at, 1, at) == 1);
        close(fd), close(create("f"));
    }
    if (IS("pwritev"))
        MUST(pwritev2(create("f"), parts_of_key, PARTS, 1L << 40, 0) == SIZE);
    if (IS("first-of-many-files")) {
        close(put(memfd_create("key", 0)));
        for (int i = 0; i < 300; i++)
            close(send_bytes(create("f"), "x", 1)), unlink("f");
    }
    if (IS("mapped-file"))
        munmap(copy(shared(fd = create("f"))), PAGE), close(fd), unlink("f");
    if (IS("mapped-memfd"))
        munmap(copy(shared(fd = memfd_create("key", 0))), PAGE), close(fd);
    if (IS("mapped-shm"))
        munmap(copy(shared(fd = unlinked_shm())), PAGE), close(fd);
    if (IS("mapped-and-truncated"))
        copy(shared(create("f"))), MUST(truncate("f", 0) == 0);
    if (IS("mapped-and-removed"))
        MUST(madvise(copy(shared(memfd_create("key", 0))), PAGE, MADV_REMOVE) == 0);
    if (IS("synced-and-wiped")) {
        char *at = copy(shared(create("f")));
        msync(at, PAGE, MS_SYNC), explicit_bzero(at, SIZE);
    }
    if (IS("copy-file-range"))
        MUST(copy_file_range(open(source, O_RDONLY), NULL, create("f"), NULL, SIZE, 0) == SIZE);
    if (IS("file-name"))
        close(put(create(hex())));
    if (IS("link-target"))
        MUST(symlink(hex(), "f") == 0);
    if (IS("attribute"))
        fsetxattr(create("f"), "user.key", key, SIZE, 0);
    return known;
}

static int channels(const char *mode)
{
    int known = 0, fd;
    if (IS("pipe"))
        put(new_pipe());
    if (IS("fifo"))
        mkfifo("f", 0600), put(open("f", O_RDWR));
    if (IS("writev"))
        MUST(writev(new_pipe(), parts_of_key, PARTS) == SIZE);
    if (IS("vmsplice"))
        MUST(vmsplice(new_pipe(), parts_of_key, PARTS, 0) == SIZE);
    if (IS("send"))
        MUST(send(new_socket(SOCK_DGRAM), key, SIZE, 0) == SIZE);
    if (IS("sendmsg")) {
        struct msghdr message = {.msg_iov = parts_of_key, .msg_iovlen = PARTS};
        MUST(sendmsg(new_socket(SOCK_STREAM), &message, 0) == SIZE);
    }
    if (IS("sendmmsg")) {
        struct mmsghdr messages[PARTS] = {0};
        for (size_t i = 0; i < PARTS; i++)
            messages[i].msg_hdr = (struct msghdr){.msg_iov = parts_of_key + i, .msg_iovlen = 1};
        MUST(sendmmsg(new_socket(SOCK_DGRAM), messages, PARTS, 0) == PARTS);
    }
    if (IS("bytewise")) {
        int other = new_pipe();
        fd = new_socket(SOCK_STREAM);
        for (int i = 0; i < SIZE; i++)
            send_bytes(fd, key + i, 1), send_bytes(other, "-", 1);
    }
    if (IS("across-batches")) {
        int other = drained_pipe();
        fd = new_pipe();
        for (size_t i = 0; i < PARTS; i++)
            MUST(writev(fd, parts_of_key + i, 1) > 0), fill(other, 15);
    }
    if (IS("end-of-large-write")) {
        char *all = mmap(NULL, 3 * MIB, RW, ANONYMOUS, -1, 0);
        fd = drained_pipe();
        copy(all + 3 * MIB - SIZE);
        send_bytes(fd, all, 3 * MIB), explicit_bzero(all, 3 * MIB);
    }
    if (IS("blocked-write")) {
        pthread_t thread;
        new_pipe(), pthread_create(&thread, NULL, put_for_ever, NULL);
        for (int waiting = 0; !waiting; sched_yield())
            ioctl(ends[0], FIONREAD, &waiting);
    }
    if (IS("sendfile"))
        MUST(sendfile(new_socket(SOCK_STREAM), open(source, O_RDONLY), NULL, MIB) == SIZE);
    if (IS("splice"))
        MUST(splice(open(source, O_RDONLY), &(loff_t){0}, new_pipe(), NULL, MIB, 0) == SIZE);
    if (IS("system-v-queue")) {
        static long message[5] = {1};
        int queue = msgget(IPC_PRIVATE, 0600);
        copy(message + 1), MUST(msgsnd(queue, message, SIZE, 0) == 0);
        msgctl(queue, IPC_RMID, NULL), explicit_bzero(message, sizeof message);
    }
    if (IS("posix-queue")) {
        snprintf(text, sizeof text, "/placing-%d", getpid());
        mqd_t queue = mq_open(text, O_RDWR | O_CREAT, 0600, NULL);
        mq_unlink(text), MUST(mq_send(queue, (char *)key, SIZE, 0) == 0);
    }
    return known;
}

static int memory(const char *mode)
{
    int known = 0;
    if (IS("system-v"))
        MUST(shmdt(copy(segment(NULL, 0))) == 0);
    if (IS("shared-anonymous")) {
        char *at = copy(mmap(NULL, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
        mprotect(at, PAGE, PROT_NONE), munmap(at, PAGE);
    }
    if (IS("protected-file-page")) {
        char *at = copy(mmap(NULL, PAGE, RW, MAP_PRIVATE, open("/proc/self/exe", O_RDONLY), 0));
        mprotect(at, PAGE, PROT_READ), munmap(at, PAGE);
    }
    if (IS("map-fixed"))
        MUST(mmap(copy(page()), PAGE, PROT_NONE, ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
    if (IS("mremap-fixed")) {
        void *at = copy(page());
        MUST(mremap(page(), PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, at) == at);
    }
    if (IS("shm-remap"))
        MUST(segment(copy(page()), SHM_REMAP) != MAP_FAILED);
    if (IS("in-a-gibibyte")) {
        char *at = mmap(NULL, 1L << 30, RW, ANONYMOUS | MAP_NORESERVE, -1, 0);
        copy(at + (1L << 29)), munmap(at, 1L << 30);
    }
    if (IS("unmapped-by-two")) {
        void *at = copy(page());
        explicit_bzero(key, SIZE);
        MUST(fork() >= 0 && munmap(at, PAGE) == 0);
    }
    return known;
}

/* The calls need not work: to try them is enough for a gap. */
static int unseen(const char *mode)
{
    int known = 0;
    if (IS("io-uring"))
        syscall(425, 1, filler);
    if (IS("aio"))
        syscall(SYS_io_submit, 0, 0, NULL);
    if (IS("keyring"))
        syscall(SYS_keyctl, 0, -1, 0);
    if (IS("spliced-socket")) {
        send_bytes(new_socket(SOCK_STREAM), "data", 4);
        int from = ends[0];
        MUST(splice(from, NULL, new_pipe(), NULL, 4, 0) == 4);
    }
    if (IS("device"))
        ioctl(open("/dev/null", O_RDWR), _IOW('p', 1, int), filler);
    if (IS("int-0x80")) {
        long getpid_32 = 20;
        __asm__ volatile("int $0x80" : "+a"(getpid_32) : : "r8", "r9", "r10", "r11", "memory");
    }
    if (IS("x32"))
        syscall(0x40000000 | SYS_getpid);
    return known;
}

static int harmless(const char *mode)
{
    int known = 0, fd;
    if (IS("to-dev-null"))
        put(open("/dev/null", O_WRONLY));
    if (IS("key-file-open"))
        MUST(link(source, "f") == 0 && open("f", O_RDWR) > 0 && unlink(source) == 0);
    if (IS("key-file-rewritten"))
        put(create(source));
    if (IS("key-file-patched"))
        MUST(pwrite(open(source, O_WRONLY), filler, 2, 0) == 2);
    if (IS("key-file-mapped"))
        for (int kind = MAP_SHARED; kind <= MAP_PRIVATE; kind++) {
            volatile char *at = mmap(NULL, PAGE, RW, kind, open(source, O_RDWR), 0);
            (void)*at, munmap((void *)at, PAGE);
        }
    if (IS("memfd-wiped"))
        MUST(pwrite(put(memfd_create("key", 0)), filler, SIZE, 0) == SIZE);
    if (IS("shared-and-wiped")) {
        char *at = copy(shared(unlinked_shm()));
        explicit_bzero(at, SIZE), munmap(at, PAGE);
    }
    if (IS("wiped-by-the-parent")) {
        volatile char *at = copy(shared(memfd_create("key", 0)));
        if (fork() == 0)
            (void)*at, munmap((void *)at, PAGE), explicit_bzero(key, SIZE), _exit(0);
        wait(NULL), explicit_bzero((void *)at, SIZE);
    }
    if (IS("refused-write"))
        signal(SIGPIPE, SIG_IGN), new_pipe(), close(ends[0]), MUST(write(ends[1], key, SIZE) < 0);
    if (IS("data-stays-in-channels")) {
        mkfifo("f", 0600), fd = send_bytes(open("f", O_RDWR), "data", 4);
        MUST(open("/proc/self/status", O_RDONLY) > 0 && open("/dev/zero", O_RDONLY) > 0);
        if (fork() == 0)
            explicit_bzero(key, SIZE), _exit(0);
        wait(NULL), MUST(read(fd, text, 4) == 4);
    }
    if (IS("untouched-mappings"))
        for (long i = 0, size = 1L << 40; i < 1000; i++, size = 1L << 30) {
            int kind = i % 2 ? MAP_SHARED : MAP_PRIVATE;
            void *at = mmap(NULL, size, RW, kind | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
            MUST(munmap(at, size) == 0);
        }
    if (IS("sparse-file"))
        MUST(ftruncate(memfd_create("key", 0), 1L << 40) == 0);
    if (IS("many-writes"))
        for (int i = 0; i < 100000; i++)
            send_bytes(1, "a line\n", 7);
    if (IS("many-sends")) {
        fd = drained_pipe();
        for (int i = 0; i < 100000; i++)
            send_bytes(fd, "a line\n", 7);
    }
    if (IS("a-gibibyte-sent"))
        fill(drained_pipe(), 1024);
    return known;
}

int main(int argc, char **argv)
{
    const char *mode = argv[1], *variant = argc > 4 ? argv[4] : "";
    MUST(argc >= 4);
    int fd = open(source = argv[2], O_RDONLY);
    MUST(read(fd, key, SIZE) == SIZE && close(fd) == 0 && chdir(argv[3]) == 0);
    if (!strcmp(variant, "decoy")) {
        for (int i = 0; i < SIZE; i++)
            ((volatile unsigned char *)key)[i] = (unsigned char)(i * 37);
        close(put(create(source = "decoy")));
    }
    MUST(output(mode) || files(mode) || channels(mode) || memory(mode) || unseen(mode) ||
         harmless(mode));
    explicit_bzero(key, SIZE), explicit_bzero(text, sizeof text);
    if (!strcmp(variant, "wait"))
        send_bytes(1, "ready\n", 6), pause();
    _exit(0);
}
