/* DPDK's inline functions and changing structures, behind plain calls. sys.rs declares them. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>

#include <rte_devargs.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_flow.h>
#include <rte_mbuf.h>

typedef void (*uet_log)(const char *text, size_t len);

struct uet_raw_port_info {
    char name[RTE_ETH_NAME_MAX_LEN > 64 ? -1 : 64];
    char driver[64];
    char args[512];
    uint8_t mac[6];
    uint16_t max_mtu;
    uint16_t max_queues;
    bool offloads_checksum;
};

static uet_log logger;

static ssize_t write_log(void *cookie, const char *text, size_t len) {
    (void)cookie;
    logger(text, len);
    return len;
}

bool uet_eal_is_running(void) { return rte_lcore_count() > 0; }

int uet_current_cpu(void) { return RTE_MAX(sched_getcpu(), 0); }

int uet_eal_init(int argc, char **argv, uet_log log) {
    logger = log;
    rte_openlog_stream(fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_log}));
    return rte_eal_init(argc, argv) < 0 ? -(rte_errno ? rte_errno : EINVAL) : 0;
}

int uet_port_next(uint16_t from) {
    uint64_t port = rte_eth_find_next_owned_by(from, RTE_ETH_DEV_NO_OWNER);
    return port < RTE_MAX_ETHPORTS ? (int)port : -ENODEV;
}

int uet_port_info(uint16_t port, struct uet_raw_port_info *out) {
    struct rte_eth_dev_info info;
    struct rte_ether_addr mac;
    int error;
    if ((error = rte_eth_dev_info_get(port, &info)) || (error = rte_eth_macaddr_get(port, &mac)) ||
        (error = rte_eth_dev_get_name_by_port(port, out->name)))
        return error;
    const struct rte_devargs *devargs = info.device ? rte_dev_devargs(info.device) : NULL;
    snprintf(out->driver, sizeof out->driver, "%s", info.driver_name ? info.driver_name : "");
    snprintf(out->args, sizeof out->args, "%s", devargs && devargs->args ? devargs->args : "");
    memcpy(out->mac, mac.addr_bytes, sizeof out->mac);
    out->max_mtu = RTE_MIN((uint32_t)info.max_mtu, info.max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN);
    out->max_queues = RTE_MIN(info.max_rx_queues, info.max_tx_queues);
    out->offloads_checksum = info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
    return 0;
}

/* A stack hands out the buffer that is still in the cache. Threads outside the EAL have no cache of the pool's. */
struct rte_mempool *uet_pool_create(const char *name, unsigned count, uint16_t room, uint16_t port) {
    int socket = rte_eth_dev_socket_id(port);
    room += RTE_PKTMBUF_HEADROOM;
    struct rte_mempool *pool = rte_pktmbuf_pool_create_by_ops(name, count, 0, 0, room, socket, "stack");
    return pool ? pool : rte_pktmbuf_pool_create(name, count, 0, 0, room, SOCKET_ID_ANY);
}

unsigned uet_pool_in_use(const struct rte_mempool *pool) { return rte_mempool_in_use_count(pool); }

/* An mtu of 0 leaves the port's own. ring is a wish, and then what was granted. */
int uet_port_configure(uint16_t port, uint16_t queues, struct rte_mempool **pools, uint16_t mtu, bool offload,
                       uint16_t *ring) {
    struct rte_eth_conf conf = {.rxmode.mtu = mtu, .txmode.offloads = offload ? RTE_ETH_TX_OFFLOAD_UDP_CKSUM : 0};
    uint16_t tx_ring = *ring;
    int socket = rte_eth_dev_socket_id(port), error = rte_eth_dev_configure(port, queues, queues, &conf);
    if (!error)
        error = rte_eth_dev_adjust_nb_rx_tx_desc(port, ring, &tx_ring);
    for (uint16_t queue = 0; queue < queues && !error; queue++)
        if (!(error = rte_eth_rx_queue_setup(port, queue, *ring, socket, NULL, pools[queue])))
            error = rte_eth_tx_queue_setup(port, queue, tx_ring, socket, NULL);
    /* Some drivers, such as mlx5, take the MTU only this way. */
    if (!error && mtu && (error = rte_eth_dev_set_mtu(port, mtu)) == -ENOTSUP)
        error = 0;
    return error;
}

/* Neighbour discovery is multicast. A port that cannot filter it lets it through anyway. */
int uet_port_start(uint16_t port, bool multicast) {
    int error = rte_eth_dev_start(port);
    if (!error && multicast)
        (void)!rte_eth_allmulticast_enable(port);
    return error;
}

int uet_port_stop(uint16_t port) { return rte_eth_dev_stop(port); }

/* Megabits a second; 0 if unknown; negative while the link is down. */
int uet_port_speed(uint16_t port) {
    struct rte_eth_link link;
    if (rte_eth_link_get_nowait(port, &link))
        return 0;
    return !link.link_status ? -ENETDOWN : link.link_speed == RTE_ETH_SPEED_NUM_UNKNOWN ? 0 : (int)link.link_speed;
}

struct rte_flow *uet_steer(uint16_t port, uint16_t queue, uint16_t udp_port, bool is_ipv6) {
    struct rte_flow_item_udp udp = {.hdr.dst_port = rte_cpu_to_be_16(udp_port)}, mask = {.hdr.dst_port = 0xffff};
    struct rte_flow_item pattern[] = {
        {.type = RTE_FLOW_ITEM_TYPE_ETH},
        {.type = is_ipv6 ? RTE_FLOW_ITEM_TYPE_IPV6 : RTE_FLOW_ITEM_TYPE_IPV4},
        {.type = RTE_FLOW_ITEM_TYPE_UDP, .spec = &udp, .mask = &mask},
        {.type = RTE_FLOW_ITEM_TYPE_END},
    };
    struct rte_flow_action_queue to = {.index = queue};
    struct rte_flow_action actions[] = {{.type = RTE_FLOW_ACTION_TYPE_QUEUE, .conf = &to}, {.type = RTE_FLOW_ACTION_TYPE_END}};
    struct rte_flow_error error;
    return rte_flow_create(port, &(struct rte_flow_attr){.ingress = 1}, pattern, actions, &error);
}

void uet_unsteer(uint16_t port, struct rte_flow *flow) {
    struct rte_flow_error error;
    rte_flow_destroy(port, flow, &error);
}

uint16_t uet_receive(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count) {
    return rte_eth_rx_burst(port, queue, mbufs, count);
}

uint16_t uet_transmit(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count) {
    return rte_eth_tx_burst(port, queue, mbufs, count);
}

bool uet_allocate(struct rte_mempool *pool, struct rte_mbuf **mbufs, unsigned count) {
    return rte_pktmbuf_alloc_bulk(pool, mbufs, count) == 0;
}

void uet_free(struct rte_mbuf **mbufs, unsigned count) { rte_pktmbuf_free_bulk(mbufs, count); }

/* A chained frame is longer than our MTU, and counts as empty. */
const uint8_t *uet_mbuf_read(const struct rte_mbuf *mbuf, size_t *len) {
    *len = mbuf->nb_segs == 1 ? mbuf->data_len : 0;
    return rte_pktmbuf_mtod(mbuf, const uint8_t *);
}

/* NULL if it does not fit. An ipv6_at above 0 asks the port for the UDP checksum. */
uint8_t *uet_mbuf_append(struct rte_mbuf *mbuf, uint16_t len, uint8_t ipv6_at) {
    if (ipv6_at) {
        mbuf->ol_flags |= RTE_MBUF_F_TX_IPV6 | RTE_MBUF_F_TX_UDP_CKSUM;
        mbuf->l2_len = ipv6_at;
        mbuf->l3_len = 40;
    }
    return (uint8_t *)rte_pktmbuf_append(mbuf, len);
}
