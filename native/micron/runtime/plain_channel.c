/* The control: messages cross as they are, as in privilege separation that trusts the system. */
#include "channel.h"
#include "system.h"

bool channel_open(struct channel *channel, int fd, const uint8_t *link_key, unsigned lane,
                  enum end end)
{
    uint32_t hello = CHANNEL_VERSION;
    (void)link_key, (void)lane, (void)end;
    return channel_send(channel, fd, &hello, sizeof hello) &&
           channel_receive(channel, fd, &hello, sizeof hello, true);
}

bool channel_send(struct channel *channel, int fd, void *message, size_t size)
{
    (void)channel;
    return system_send(fd, message, size);
}

size_t channel_receive(struct channel *channel, int fd, void *message, size_t room, bool is_due)
{
    (void)channel;
    return system_receive(fd, message, room, is_due);
}

void channel_renew(uint8_t link_key[LINK_KEY_SIZE], const uint8_t nonce[LINK_KEY_SIZE])
{
    (void)link_key, (void)nonce;
}
