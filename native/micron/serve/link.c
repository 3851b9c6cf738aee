#include "link.h"

#include <string.h>

#include "results.h"
#include "secret_memory.h"
#include "system.h"

_Static_assert(sizeof(struct answer) <= sizeof(struct call), "an envelope must hold both");
typedef block envelope[(sizeof(struct call) + TAG_SIZE) / sizeof(block)];

struct link channel_link;
static enum end this_end;
static struct PAGE_ALIGNED secrets {
    uint8_t link_key[LINK_KEY_SIZE];
    unsigned lanes_open;
    struct channel lanes[MAX_LANES];
} secrets;

void link_init(int fd, enum end end, bool accept_weak_storage)
{
    struct link *link = &channel_link;
    this_end = end;
    secret_memory_init(accept_weak_storage, WEAK_STORAGE_REMEDY);
    guards_init(accept_weak_storage, WEAK_STORAGE_REMEDY);
    if (SYSTEM(read, fd, link, sizeof *link) != sizeof *link || link->version != LINK_VERSION ||
        link->lanes < 1 || link->lanes > MAX_LANES || link->patience == 0)
        stop("start the micron with `pudica serve --micron`");
    size_t used = offsetof(struct secrets, lanes) + link->lanes * sizeof(struct channel);
    secret_map(&secrets, (used + PAGE_BYTES - 1) & -PAGE_BYTES, CHANNEL_GUARD);
    guard_open(CHANNEL_GUARD);
    system_read(fd, secrets.link_key, LINK_KEY_SIZE);
    guard_close(CHANNEL_GUARD);
}

bool link_open(unsigned lane)
{
    if (!channel_open(&secrets.lanes[lane], channel_link.fds[lane], secrets.link_key, lane,
                      this_end))
        return false;
    guard_open(CHANNEL_GUARD);
    if (__atomic_add_fetch(&secrets.lanes_open, 1, __ATOMIC_ACQ_REL) == channel_link.lanes)
        explicit_bzero(secrets.link_key, LINK_KEY_SIZE);
    guard_close(CHANNEL_GUARD);
    return true;
}

bool link_send(unsigned lane, const void *message, size_t size)
{
    envelope sealed;
    memcpy(sealed, message, size);
    return channel_send(&secrets.lanes[lane], channel_link.fds[lane], sealed, size);
}

bool link_receive(unsigned lane, void *message, size_t size)
{
    envelope opened;
    size_t received = channel_receive(&secrets.lanes[lane], channel_link.fds[lane], opened, size,
                                      this_end == CALLER);
    expect(!received || received == size, "a message has the wrong size");
    memcpy(message, opened, size);
    explicit_bzero(opened, size);
    return received;
}
