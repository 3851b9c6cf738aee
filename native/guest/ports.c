/* What the host says over the virtio ports: shell commands, and requests for the module. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../core/status.h"
#include "../kernel/ioctl.h"
#include "../requests/protocol.h"
#include "agent.h"

static void receive(int port, void *data, size_t size)
{
    for (ssize_t got; size; size -= (size_t)got, data = (char *)data + got) {
        require((got = read(port, data, size)) >= 0, "read");
        /* A port reads as empty until the host's end counts as connected. */
        if (got == 0)
            usleep(2000);
    }
}

static void send_all(int port, const void *data, size_t size)
{
    for (ssize_t put; size; size -= (size_t)put, data = (const char *)data + put)
        require((put = write(port, data, size)) > 0, "write");
}

/* In: u32 size, command. Out: u32 exit status, u32 size, output. */
void control(char **arguments)
{
    static char command[4096], output[1 << 18];
    int port = open_or_exit(arguments[0], O_RDWR);
    for (;;) {
        uint32_t size;
        receive(port, &size, sizeof size);
        require(size < sizeof command, "command");
        receive(port, command, size);
        command[size] = 0;
        FILE *shell = popen(command, "r");
        require(shell, "popen");
        size = (uint32_t)fread(output, 1, sizeof output, shell);
        int status = pclose(shell);
        uint32_t header[] = {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
                             size};
        send_all(port, header, sizeof header);
        send_all(port, output, size);
    }
}

/* Returns -1 if no user-space service is listening. */
static int connect_to_service(void)
{
    struct sockaddr_un address = {AF_UNIX, "/tmp/socket"};
    int service = socket(AF_UNIX, SOCK_STREAM, 0);
    if (connect(service, (struct sockaddr *)&address, sizeof address) == 0)
        return service;
    close(service);
    return -1;
}

/* The device is opened for each request, so that the module can be unloaded in between. */
void bridge(char **arguments)
{
    static struct pudica_request request;
    static struct pudica_reply reply;
    int service = -1;
    int port = open_or_exit(arguments[0], O_RDWR);
    for (;;) {
        receive(port, &request.header, sizeof request.header);
        require(request.header.size <= sizeof request.body, "request");
        receive(port, request.body, request.header.size);
        if (service >= 0 || (service = connect_to_service()) >= 0) {
            send_all(service, &request, sizeof request.header + request.header.size);
            receive(service, &reply.header, sizeof reply.header);
            receive(service, reply.body, reply.header.size);
            send_all(port, &reply, sizeof reply.header + reply.header.size);
            continue;
        }
        struct mimosa_exchange call = {
            .version = MIMOSA_VERSION,
            .request_size = sizeof request.header + request.header.size,
            .reply_capacity = sizeof reply,
            .request = (uintptr_t)&request,
            .reply = (uintptr_t)&reply,
        };
        int device = open("/dev/mimosa", O_RDWR);
        if (ioctl(device, MIMOSA_EXCHANGE, &call) < 0)
            reply.header =
                (struct pudica_reply_header){PUDICA_PROTOCOL_VERSION, PUDICA_INTERNAL, 0, 0};
        close(device);
        send_all(port, &reply, sizeof reply.header + reply.header.size);
    }
}
