/* Lines on standard error from code that has deadlines to keep, which a paused reader must not
 * hold up. */
#ifndef MDX_BASE_NOTICE_H
#define MDX_BASE_NOTICE_H

/* As mdx_say. A line for which there is no room is left to a thread. */
void mdx_notice(const char *line);
/* Waits for those threads. */
void mdx_notices_finish(void);

#endif
