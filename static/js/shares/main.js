import { subscribe } from "../live.js";
import "./details.js";
import "./history.js";
import "./icicle.js";
import { setRanks, setTree } from "./model.js";
import "./tree.js";

subscribe("tree", setTree);
subscribe("ranks", setRanks);
