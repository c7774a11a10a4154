// Calls into the library that the job has loaded, with the types of the headers in api/.
#pragma once

void library_open(const char *file);
void *library_find(const char *symbol);
void library_check(const char *symbol, int result);

// The same for a further library.
void *library_load(const char *file);
void *library_find_in(void *loaded, const char *symbol);

// Calls a stream query until it stops saying "not ready".
void library_poll(const char *symbol, void *stream);

// Each call site looks its symbol up once.
#define CALL(function, ...)                             \
    do {                                                \
        static __typeof__(function) *_Atomic address;   \
        if (!address)                                   \
            address = library_find(#function);          \
        library_check(#function, address(__VA_ARGS__)); \
    } while (0)
