// Prints what it was given, then counts the bytes of value 1 from a client at 127.0.0.1:4 and from one at [::1]:6.

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static struct addrinfo *find(const char *host, const char *port) {
    struct addrinfo *found;
    if (getaddrinfo(host, port, NULL, &found)) exit(1);
    return found;
}

static int listen_at(struct addrinfo *address) {
    int listener = socket(address->ai_family, SOCK_STREAM, 0);
    if (bind(listener, address->ai_addr, address->ai_addrlen) || listen(listener, 1)) exit(2);
    return listener;
}

static void serve(int listener) {
    static char buffer[65536];
    int client = accept(listener, NULL, NULL);
    long total = 0, length;
    while ((length = read(client, buffer, sizeof buffer)) > 0) {
        while (length--) total += buffer[length] == 1;
    }
    dprintf(client, "%ld", total);
    close(client);
}

int main(void) {
    int four = listen_at(find("127.0.0.1", "4")), six = listen_at(find("::1", "6"));
    struct sockaddr_in *named = (struct sockaddr_in *)find("example.test", "1")->ai_addr;
    dprintf(1, "%s %s %s\n", getenv("HOME"), getenv("SSL_CERT_FILE"), inet_ntoa(named->sin_addr));
    serve(four);
    serve(six);
    // The colony ends with this program, which has to be after the last answer has arrived.
    return getchar() != EOF;
}
