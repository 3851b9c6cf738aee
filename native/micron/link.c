#include "link.h"

#include <unistd.h>

#include "system.h"

struct link channel_link;

void link_read(int fd)
{
    struct link *link = &channel_link;
    if (read(fd, link, sizeof *link) != sizeof *link || link->version != CHANNEL_VERSION ||
        link->lanes < 1 || link->lanes > MAX_LANES || link->patience == 0)
        stop("start the micron with `pudica serve --micron`");
}
