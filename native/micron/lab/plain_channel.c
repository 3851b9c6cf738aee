/* The control: messages cross as they are, as in privilege separation that trusts the system. */
#include "../channel.h"
#include "../secret_memory.h"
#include "../system.h"

void channel_init(int fd, enum end end)
{
    static uint8_t unused_key[PAGE_BYTES] PAGE_ALIGNED;
    (void)end;
    link_read(fd);
    secret_map(unused_key, sizeof unused_key, UNGUARDED);
    system_read(fd, unused_key, LINK_KEY_SIZE);
}

bool channel_open(unsigned lane)
{
    uint32_t hello = CHANNEL_VERSION;
    return channel_send(lane, &hello, sizeof hello) && channel_receive(lane, &hello, sizeof hello);
}

bool channel_send(unsigned lane, const void *message, size_t size)
{
    return system_send(channel_link.fds[lane], message, size);
}

bool channel_receive(unsigned lane, void *message, size_t size)
{
    return system_receive(channel_link.fds[lane], message, size);
}
