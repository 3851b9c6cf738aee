/* What all of the model's hooks share, and the constants of Unicorn's that they need. */
#ifndef PUDICA_HOOKS_H
#define PUDICA_HOOKS_H

#define EXPORT __attribute__((visibility("default")))
#define PAGE 4096

enum { UC_MEM_READ = 16, UC_MEM_WRITE, UC_MEM_FETCH };
enum { UC_PROT_READ = 1, UC_PROT_WRITE = 2, UC_PROT_EXEC = 4 };

#endif
