/*
 * A family is the processes that answer one another's calls: at first the main process and its
 * microns. A fork starts another, with a copy of each micron that the child can reach.
 */
#ifndef PUDICA_FAMILY_H
#define PUDICA_FAMILY_H

#include "abi.h"
#include "channel.h"

extern const struct micron_plan micron_plan_v1;
#define plan micron_plan_v1

#define MAIN 0u
#define SET_OF(side) (1u << (side))
#define EACH_SIDE(side, set)                                                                       \
    for (unsigned side = 0; side < plan.side_count; side++)                                        \
        if ((set) & SET_OF(side))
#define EVERY_SIDE UINT32_MAX

/* Through a door, a caller hands the callee the sockets of new lanes. */
enum way { OUTWARD, INWARD };

/* The descriptors that tie a process to its family. Those that it lacks are -1. */
struct ties {
    int doors[2][MICRON_SIDES]; /* by way, and the side at the other end */
    int lifeline;               /* the main process has one end, and the microns share the other */
};

extern struct family {
    unsigned side;     /* of this process */
    unsigned root;     /* the side that began the family, and with which it ends */
    unsigned patience; /* milliseconds for which a message may be overdue */
    struct ties ties;
    uint8_t keys[2][MICRON_SIDES][LINK_KEY_SIZE]; /* like the doors */
} family;

static inline const char *name_of(unsigned side)
{
    return plan.sides[side].name;
}

static inline uint32_t members_of(unsigned root)
{
    return plan.sides[root].reaches | SET_OF(root);
}

static inline bool has_door(unsigned root, unsigned caller, unsigned callee)
{
    return members_of(root) & SET_OF(caller) && plan.sides[caller].reaches & SET_OF(callee);
}

/* Makes the ties of every member of a family that this process begins. */
void ties_make(struct ties all[MICRON_SIDES]);
void ties_clear(struct ties *ties);
void ties_close(struct ties *ties);

/* Hands a member its ties over a socket. False if the other end has closed. */
bool ties_send(int socket, const struct ties *ties);
bool ties_receive(int socket, struct ties *ties, unsigned root);

/* The runtime's descriptors have high numbers, so that the program's have the usual ones. */
void new_pair(int ends[2]);
bool send_descriptor(int socket, int fd);
int receive_descriptor(int socket); /* -1 if the other end has closed */

#endif
