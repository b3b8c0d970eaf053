#include "mpi-shim/pml/stock.h"

#include <pthread.h>
#include <sys/queue.h>

#include "mpi-shim/pml/request.h"

/* A thread that frees the requests of others must not hoard them. */
enum { kMostOfOneThread = 256 };

struct stock {
    struct pml_request* first;
    unsigned count;
    LIST_ENTRY(stock) among_all;
};

struct pml_request* pml_free_requests;

static pthread_key_t own_stock;
static pthread_mutex_t stocks_lock = PTHREAD_MUTEX_INITIALIZER;
static struct stock shared_stock;
static LIST_HEAD(, stock) threads_stocks;

static void push(struct stock* stock, struct pml_request* request) {
    request->next_free = stock->first;
    stock->first = request;
    ++stock->count;
}

static struct pml_request* pop(struct stock* stock) {
    struct pml_request* request = stock->first;
    if (request != NULL) {
        stock->first = request->next_free;
        --stock->count;
    }
    return request;
}

static void dissolve(void* of_thread) {
    struct stock* stock = of_thread;
    pthread_mutex_lock(&stocks_lock);
    while (stock->first != NULL) {
        push(&shared_stock, pop(stock));
    }
    LIST_REMOVE(stock, among_all);
    pthread_mutex_unlock(&stocks_lock);
    free(stock);
}

/* Null if memory is short. */
static __attribute__((noinline)) struct stock* make_own_stock(void) {
    struct stock* stock = calloc(1, sizeof *stock);
    if (stock == NULL || pthread_setspecific(own_stock, stock) != 0) {
        free(stock);
        return NULL;
    }
    pthread_mutex_lock(&stocks_lock);
    LIST_INSERT_HEAD(&threads_stocks, stock, among_all);
    pthread_mutex_unlock(&stocks_lock);
    return stock;
}

struct pml_request* pml_take_from_stock(void) {
    if (!tl_mpi.threaded) {
        return NULL;
    }
    struct stock* stock = pthread_getspecific(own_stock);
    if (OPAL_LIKELY(stock != NULL && stock->first != NULL)) {
        return pop(stock);
    }
    pthread_mutex_lock(&stocks_lock);
    struct pml_request* request = pop(&shared_stock);
    pthread_mutex_unlock(&stocks_lock);
    return request;
}

void pml_put_in_stock(struct pml_request* request) {
    if (!tl_mpi.threaded) {
        request->next_free = pml_free_requests;
        pml_free_requests = request;
        return;
    }
    struct stock* stock = pthread_getspecific(own_stock);
    stock = OPAL_LIKELY(stock != NULL) ? stock : make_own_stock();
    if (OPAL_LIKELY(stock != NULL && stock->count < kMostOfOneThread)) {
        push(stock, request);
        return;
    }
    pthread_mutex_lock(&stocks_lock);
    push(&shared_stock, request);
    pthread_mutex_unlock(&stocks_lock);
}

bool pml_open_stocks(void) {
    return pthread_key_create(&own_stock, dissolve) == 0;
}

static void destroy_all(struct pml_request** list) {
    while (*list != NULL) {
        struct pml_request* request = *list;
        *list = request->next_free;
        OBJ_DESTRUCT(&request->ompi);
        free(request);
    }
}

void pml_close_stocks(void) {
    pthread_key_delete(own_stock);
    pthread_mutex_lock(&stocks_lock);
    /* A thread that is ending may be about to dissolve its stock, so the stocks themselves stay. */
    struct stock* stock = NULL;
    LIST_FOREACH(stock, &threads_stocks, among_all) {
        destroy_all(&stock->first);
    }
    destroy_all(&shared_stock.first);
    pthread_mutex_unlock(&stocks_lock);
    destroy_all(&pml_free_requests);
}
