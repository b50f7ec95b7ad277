"""What capture reads from outside the call, and the guards that keep it true."""
