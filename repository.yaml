name: dayshape
