/*
 * Marks secrets and protected regions for `pudica cc`. The manual is docs/cc.md.
 * Under any other compiler the marks do nothing.
 */
#ifndef PEAPODS_H
#define PEAPODS_H

#include <stddef.h>

#define PEAPODS_MAX_BUFFERS 8

/* Secret memory that a region reaches through pointers. Unused entries are zero. */
struct peapods_args {
    struct peapods_buffer {
        void *data;
        size_t size;
    } buffers[PEAPODS_MAX_BUFFERS];
};

#ifdef __PEAPODS__

#ifdef __cplusplus
#error "pudica cc protects C only"
#endif

/* _Alignas makes an error of a mark on a typedef, which clang would ignore. */
#define PEAPODS_SECRET _Alignas(0) __attribute__((annotate("Private_Key")))

/* The compiler replaces these calls. Nothing defines them, so one that it missed cannot link. */
void PEAPODS_START(const struct peapods_args *args);
void PEAPODS_TEM(void);
void PEAPODS_END(void);

/* Wipes a listed buffer and drops its seal, before its memory is freed or used for other data. */
void peapods_forget(void *data);

/*
 * In a region, for a pointer that came from unmarked memory. They stop the program unless the range
 * lies apart from all secrets, or within one listed buffer.
 */
void peapods_require_public(const void *data, size_t size);
void peapods_require_listed(const void *data, size_t size);

#else

#define PEAPODS_SECRET
#define PEAPODS_START(...) ((void)(__VA_ARGS__)) /* a compound literal has commas */
#define PEAPODS_TEM() ((void)0)
#define PEAPODS_END() ((void)0)
#define peapods_forget(data) ((void)(data))
#define peapods_require_public(data, size) ((void)(data), (void)(size))
#define peapods_require_listed(data, size) ((void)(data), (void)(size))

/* `pudica cc` refuses to link a file whose marks did nothing. `retain` outlasts --gc-sections. */
#ifdef __has_attribute
#if __has_attribute(retain)
__attribute__((retain))
#endif
#endif
static const char peapods_file[] __attribute__((used, section("peapods_unprotected"))) =
    __BASE_FILE__;

#endif
#endif
