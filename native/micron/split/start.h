#ifndef PUDICA_START_H
#define PUDICA_START_H

/* Starts the program's microns, unless that has been done. It returns only in the main process. */
void start_microns(void);

#endif
