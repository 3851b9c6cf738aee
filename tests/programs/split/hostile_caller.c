/*
 * A main process that has been taken over. It has the channel's keys, and writes its own messages.
 * The test links it with a runtime whose names are not hidden.
 */
#include <micron.h>

#include "arguments.h"
#include "calls.h"
#include "modes.h"

MICRON("vault")
int open_to_main(MICRON_IN(size) const char *data, int size, MICRON_STRING const char *text)
{
    return data[size - 1] + (int)strlen(text);
}

MICRON("vault") int only_for_other(void)
{
    return 1;
}
MICRON("other") int through_other(void)
{
    return only_for_other();
}

static const struct micron_entry *entry_at(unsigned gate)
{
    return (const void *)((const char *)&plan + plan.gates[gate].offset);
}

static unsigned gate_of(const char *name)
{
    unsigned gate = 0;
    while (strcmp(entry_at(gate)->name, name))
        gate++;
    return gate;
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 2 && open_to_main("ab", 2, "xyz") == 'b' + 3 && through_other() == 1);
    struct __attribute__((packed)) frame {
        int result;
        const char *data;
        int size;
        const char *text;
    } frame = {0, "ab", 2, "xyz"};
    unsigned gate = gate_of("open_to_main");
    struct layout layout;
    struct message message;
    pack_call(entry_at(gate), &frame, &layout, &message);
    message.header->gate = gate;
    char *bytes = (char *)message.header;
    struct frame *sent = (struct frame *)(message.header + 1);
    uint64_t *sizes = (uint64_t *)(sent + 1);
#define IF(name) if (!strcmp(argv[1], name))
    IF("longer") sent->size = 3;
    IF("negative") sent->size = -1;
    IF("beyond the message") sent->size = (int)(sizes[0] = 5000);
    IF("huge") sizes[0] = UINT64_MAX - 64;
    IF("unterminated") bytes[layout.offsets[1] + 3] = '!';
    IF("empty string") sizes[1] = 0;
    IF("short") message.header->size = sizeof *message.header;
    IF("no function") message.header->gate = 1000;
    IF("another micron's") message.header->gate = gate_of("through_other");
    IF("an answer") message.header->kind = ANSWER;
    IF("not its to call")
    {
        message_begin(&message, CALL, 32);
        message.header->gate = gate_of("only_for_other");
    }
    IF("a copy") message_begin(&message, COPY_YOURSELF, 48);
    struct lane *lane = lane_to(plan.gates[gate].side);
    lane_send(lane, &message);
    await_answer(lane, &message);
    printf("answered %d\n", ((struct frame *)(message.header + 1))->result);
}
