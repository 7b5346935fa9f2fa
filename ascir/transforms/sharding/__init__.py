"""Turns a program for one device into the one program that each of several ranks runs."""
