/*
 * Stand-ins for the functions of library.def; the linker's --wrap sends every call here.
 * glibc's own use AVX registers, which the wipe does not clear, and VZEROUPPER, which may abort.
 * Outside a region each passes the call on.
 */
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "stack.h"

typedef char chunk __attribute__((vector_size(16), aligned(1), may_alias));

void *__memcpy_chk(void *to, const void *from, size_t size, size_t room);
void *__memmove_chk(void *to, const void *from, size_t size, size_t room);
void *__memset_chk(void *to, int value, size_t size, size_t room);
void __explicit_bzero_chk(void *to, size_t size, size_t room);
_Noreturn void __stack_chk_fail(void);

#define STAND_IN(name) __typeof__(name) __real_##name, __wrap_##name;
#include "../library.def"

/* A trap aborts the transaction, and so takes its secrets with it. */
static void require(bool condition)
{
    if (!condition)
        __builtin_trap();
}

static void *move(char *to, const char *from, size_t size)
{
    if ((uintptr_t)to - (uintptr_t)from < size) {
        while (size--)
            to[size] = from[size];
        return to;
    }
    size_t done = 0;
    for (; size - done >= sizeof(chunk); done += sizeof(chunk))
        *(chunk *)(to + done) = *(const chunk *)(from + done);
    for (; done < size; done++)
        to[done] = from[done];
    return to;
}

static void *fill(char *to, int value, size_t size)
{
    for (size_t i = 0; i < size; i++)
        to[i] = (char)value;
    return to;
}

static int compare(const uint8_t *a, const uint8_t *b, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (a[i] != b[i])
            return a[i] - b[i];
    return 0;
}

void *__wrap_memcpy(void *to, const void *from, size_t size)
{
    return in_region() ? move(to, from, size) : __real_memcpy(to, from, size);
}

void *__wrap_memmove(void *to, const void *from, size_t size)
{
    return in_region() ? move(to, from, size) : __real_memmove(to, from, size);
}

void *__wrap_memset(void *to, int value, size_t size)
{
    return in_region() ? fill(to, value, size) : __real_memset(to, value, size);
}

int __wrap_memcmp(const void *a, const void *b, size_t size)
{
    return in_region() ? compare(a, b, size) : __real_memcmp(a, b, size);
}

int __wrap_bcmp(const void *a, const void *b, size_t size)
{
    return in_region() ? compare(a, b, size) : __real_bcmp(a, b, size);
}

void *__wrap_memchr(const void *data, int value, size_t size)
{
    if (!in_region())
        return __real_memchr(data, value, size);
    for (const uint8_t *at = data; size--; at++)
        if (*at == (uint8_t)value)
            return (void *)at;
    return NULL;
}

size_t __wrap_strlen(const char *text)
{
    if (!in_region())
        return __real_strlen(text);
    size_t size = 0;
    while (text[size])
        size++;
    return size;
}

int __wrap_strcmp(const char *a, const char *b)
{
    if (!in_region())
        return __real_strcmp(a, b);
    while (*a && *a == *b)
        a++, b++;
    return (uint8_t)*a - (uint8_t)*b;
}

void __wrap_explicit_bzero(void *to, size_t size)
{
    in_region() ? (void)fill(to, 0, size) : __real_explicit_bzero(to, size);
}

void *__wrap___memcpy_chk(void *to, const void *from, size_t size, size_t room)
{
    if (!in_region())
        return __real___memcpy_chk(to, from, size, room);
    require(size <= room);
    return move(to, from, size);
}

void *__wrap___memmove_chk(void *to, const void *from, size_t size, size_t room)
{
    if (!in_region())
        return __real___memmove_chk(to, from, size, room);
    require(size <= room);
    return move(to, from, size);
}

void *__wrap___memset_chk(void *to, int value, size_t size, size_t room)
{
    if (!in_region())
        return __real___memset_chk(to, value, size, room);
    require(size <= room);
    return fill(to, value, size);
}

void __wrap___explicit_bzero_chk(void *to, size_t size, size_t room)
{
    require(size <= room || !in_region());
    in_region() ? (void)fill(to, 0, size) : __real___explicit_bzero_chk(to, size, room);
}

void __wrap_abort(void)
{
    require(!in_region());
    __real_abort();
}

void __wrap___assert_fail(const char *test, const char *file, unsigned line, const char *function)
{
    require(!in_region());
    __real___assert_fail(test, file, line, function);
}

void __wrap___stack_chk_fail(void)
{
    require(!in_region());
    __real___stack_chk_fail();
}
