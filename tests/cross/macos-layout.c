// Holds the constants of src/platform/peer/macos.rs, which `check` passes as OURS_*, to Apple's headers.
#include <libproc.h>
#include <stddef.h>

#define SAME(ours, theirs) _Static_assert(OURS_##ours == (theirs), #ours)
#define TCP(field) offsetof(struct socket_fdinfo, psi.soi_proto.pri_tcp.field)

SAME(PROC_UID_ONLY, PROC_UID_ONLY);
SAME(PROC_PIDFDSOCKETINFO, PROC_PIDFDSOCKETINFO);
SAME(SOCKINFO_TCP, SOCKINFO_TCP);
SAME(TSI_S_ESTABLISHED, TSI_S_ESTABLISHED);
SAME(INI_IPV4, INI_IPV4);
SAME(INFO_SIZE, sizeof(struct socket_fdinfo));
SAME(KIND, offsetof(struct socket_fdinfo, psi.soi_kind));
SAME(FOREIGN_PORT, TCP(tcpsi_ini.insi_fport));
SAME(LOCAL_PORT, TCP(tcpsi_ini.insi_lport));
SAME(FLAGS, TCP(tcpsi_ini.insi_vflag));
SAME(FOREIGN_ADDRESS, TCP(tcpsi_ini.insi_faddr));
SAME(LOCAL_ADDRESS + 12, TCP(tcpsi_ini.insi_laddr.ina_46.i46a_addr4));
SAME(STATE, TCP(tcpsi_state));
