# shellcheck shell=bash

# From below the range that the kernel hands out, where no new connection can take one meanwhile.
free_ports() {
  perl -MIO::Socket::INET -le 'while (@held < $ARGV[0]) {
    push @held, IO::Socket::INET->new(LocalAddr => "127.0.0.1", LocalPort => 20000 + int rand 12000) // ();
  } print join " ", map { $_->sockport } @held' "$1"
}
